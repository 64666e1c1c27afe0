#include "passes/support/region_format.h"

#include <torch/csrc/jit/ir/constants.h>

#include <bit>

#include "cfopt/error.h"
#include "passes/support/emitter.h"
#include "test/fuzz/mutate.h"
#include "test/passes/script.h"

namespace cfopt::test {
namespace {

std::string sampleRegion() {
  const Script script(R"(def f(x, n: int, weights: List[float]):
  while x.sum() > 1:
    pair = (x[:n] / 2, [n, 2])
    x = pair[0] * weights[0] if len(pair[1]) > n else x.softmax(0)
  return x
)");
  const GraphPtr graph = lowerGraph(script.graph(), {.target = Target::Trace}).graph;
  for (Node* node : graph->nodes()) {
    if (std::string_view(node->kind().toQualString()) == "cf::while_loop")
      return node->input(1)->node()->s(attr::value);
  }
  return {};
}

TEST(RegionFormat, WritesWhatItReads) {
  const std::string text = sampleRegion();
  EXPECT_EQ(writeRegion(*readRegion(text)), text);
}

TEST(RegionFormat, KeepsConstantsExactly) {
  const std::vector<double> floats = {INFINITY, -INFINITY, NAN, -0.0, 1e10, 1e16, 1.7e308, 5e-324, 0.1};
  const GraphPtr graph = readRegion(sampleRegion());
  const Emitter emit = Emitter::atStart(graph->block(), graph->return_node());
  for (double value : floats) emit.constant(value);
  emit.constant("naïve \"text\" \\ 語");
  const GraphPtr copy = readRegion(writeRegion(*graph));
  Node* node = copy->nodes().front();
  for (double value : floats) {
    EXPECT_EQ(std::bit_cast<uint64_t>(node->f(attr::value)), std::bit_cast<uint64_t>(value));
    node = node->next();
  }
  EXPECT_EQ(node->s(attr::value), "naïve \"text\" \\ 語");
}

TEST(RegionFormat, RefusesALaterVersionAndDeepNesting) {
  try {
    readRegion(R"({"version": 2})");
    FAIL();
  } catch (const Error& error) {
    EXPECT_NE(std::string(error.what()).find("upgrade cf-opt"), std::string::npos);
  }
  EXPECT_THROW(readRegion(std::string(1'000'000, '[')), Error);
}

TEST(RegionFormat, ReadsOrRefusesEveryMutation) {
  const FuzzCounts counts = fuzz(sampleRegion(), readRegion);
  EXPECT_GT(counts.read, 0);
  EXPECT_GT(counts.refused, counts.read);
}

}  // namespace
}  // namespace cfopt::test

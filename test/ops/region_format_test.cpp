#include "ops/region_format.h"

#include <torch/csrc/jit/ir/constants.h>

#include <bit>
#include <random>

#include "cfopt/error.h"
#include "passes/support/emitter.h"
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
  const std::string text = sampleRegion();
  const char* requested = std::getenv("CFOPT_FUZZ_RUNS");
  const int runs = requested != nullptr ? std::stoi(requested) : 1000;
  std::mt19937 random(0);  // NOLINT(bugprone-random-generator-seed): a failure must be repeatable.
  int refused = 0;
  for (int run = 0; run < runs; ++run) {
    std::string mutant = text;
    const size_t at = random() % text.size();
    const size_t digit = text.find_first_of("0123456789", at);
    if (run % 3 == 0 && digit != std::string::npos) {
      mutant[digit] = static_cast<char>('0' + random() % 10);
    } else {
      mutant.replace(at, random() % 40, text.substr(random() % text.size(), random() % 40));
    }
    try {
      readRegion(mutant);
    } catch (const Error&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, runs / 2);
}

}  // namespace
}  // namespace cfopt::test

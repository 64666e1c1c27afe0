// The pipeline as a whole.
#include "passes/pipeline.h"
#include "cfopt/error.h"
#include "cfopt/jit_pass.h"
#include "support/location.h"
#include "test/passes/script.h"

#include <torch/csrc/jit/passes/pass_manager.h>

#include <fstream>
#include <regex>

namespace cfopt::test {
namespace {

TEST(Pipeline, RefusesAnUnknownPass) {
  EXPECT_THROW(Script("def f(x):\n  return x\n").after({"no-such-pass"}), Error);
}

TEST(Pipeline, HasATestSuiteForEachPass) {
  std::set<std::string> suites;
  const testing::UnitTest& tests = *testing::UnitTest::GetInstance();
  for (int i = 0; i < tests.total_test_suite_count(); ++i) suites.insert(tests.GetTestSuite(i)->name());
  // From the source, since passNames() leaves out those that only export runs.
  std::ifstream source(CFOPT_TESTS "/../passes/pipeline.cpp");
  const std::regex row(R"(^ +\{"[a-z-]+", (\w+),)");
  size_t passes = 0;
  for (std::string line; std::getline(source, line);) {
    std::smatch match;
    if (!std::regex_search(line, match, row)) continue;
    std::string suite = match[1];
    suite[0] = static_cast<char>(std::toupper(suite[0]));
    EXPECT_TRUE(suites.contains(suite)) << "write TEST(" << suite << ", ...)";
    ++passes;
  }
  EXPECT_GT(passes, passNames(Target::Vmap).size());
}

TEST(JitPass, RestoresTheExecutorWhenTheLastGuardGoes) {
  const size_t runs = torch::jit::getNumProfiledRuns();
  {
    const JitPass outer;
    {
      const JitPass inner;
    }
    EXPECT_EQ(torch::jit::getCustomPrePasses().size(), 1);
    const Script script("def f(x):\n  return x * 2 if x > 0 else x\n");
    EXPECT_EQ(script.function()({number(3)}).toTensor().item<double>(), 6);
    FileCheck().check("aten::_is_any_true")->run(*torch::jit::lastExecutedOptimizedGraph());
  }
  EXPECT_TRUE(torch::jit::getCustomPrePasses().empty());
  EXPECT_EQ(torch::jit::getNumProfiledRuns(), runs);
}

TEST(Locate, GivesEveryNodeALine) {
  const GraphPtr graph = normalisedGraph(
      Script("def f(x):\n  for i in range(3):\n    if x > i:\n      return x\n  return -x\n").function());
  std::vector<Node*> nodes = allNodes(graph->block());
  nodes.insert(nodes.end(), {graph->param_node(), graph->return_node()});
  for (const Node* node : nodes) {
    EXPECT_GT(locate(node).line, 0) << *node;
    EXPECT_GT(locateExactly(locatedNode(node)).line, 0) << *node;
  }
}

TEST(Locate, NamesAGraphWithNoLines) {
  const auto graph = std::make_shared<Graph>();
  const Node* node = graph->insert(aten::neg, {graph->addInput()})->node();
  EXPECT_EQ(locatedNode(node), nullptr);
  EXPECT_EQ(locate(node).str(), "a function with no source");
}

}  // namespace
}  // namespace cfopt::test

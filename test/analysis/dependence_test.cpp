#include "analysis/dependence.h"

#include "analysis/copy_hazards.h"
#include "passes/pipeline.h"
#include "test/passes/script.h"

namespace cfopt::test {
namespace {

/// What the last branch or loop of the function follows.
bool lastControlFollows(const std::string& body, Source source) {
  const GraphPtr graph = normalisedGraph(Script("def f(x, y):\n" + body).function());
  std::vector<Node*> nodes = allNodes(graph->block());
  std::erase_if(nodes, std::not_fn(isControlFlow));
  return Dependence(*graph, Aliases(*graph)).controlFollows(nodes.back(), source);
}

bool conditionFollows(const std::string& condition, Source source, const std::string& before = "") {
  return lastControlFollows(before + "  return x * 2 if " + condition + " else x\n", source);
}

TEST(Dependence, ReadsOfElementsAreData) {
  for (const char* condition : {"x > 0", "float(x.sum()) > 0.5", "x.item() == 3", "torch.equal(x, y)"}) {
    EXPECT_TRUE(conditionFollows(condition, Source::Data)) << condition;
  }
}

TEST(Dependence, SizesAndTypesAreNotData) {
  for (const char* condition :
       {"x.size(0) > 1", "x.dim() == 2", "bool(x.numel())", "x[x > 0].dim() == 1", "(x * float(y)).size(0) > 1",
        "(x + x[x > 0].sum()).size(0) > 1", "int(torch.tensor(x.size(0))) > 1", "x[int(y)].size(0) > 1"}) {
    EXPECT_FALSE(conditionFollows(condition, Source::Data)) << condition;
    EXPECT_TRUE(conditionFollows(condition, Source::Shape)) << condition;
  }
}

TEST(Dependence, ALengthCanFollowData) {
  EXPECT_TRUE(conditionFollows("len(torch.nonzero(x)) > 0", Source::Length));
  EXPECT_TRUE(conditionFollows("x[y > 0].numel() > 0", Source::Length));
  EXPECT_FALSE(conditionFollows("x[y.argsort()].numel() > 0", Source::Data));
}

TEST(Dependence, FlowsThroughWritesAndAssignmentsUnderABranch) {
  EXPECT_FALSE(conditionFollows("z.sum() > 0", Source::Data, "  z = torch.zeros([3])\n  z[1:].add_(1)\n"));
  EXPECT_TRUE(conditionFollows("z.sum() > 0", Source::Data, "  z = torch.zeros([3])\n  z[1:].add_(y)\n"));
  EXPECT_TRUE(conditionFollows("z.sum() > 0", Source::Data, "  z = torch.zeros([3])\n  if y > 0:\n    z.add_(1)\n"));
  EXPECT_TRUE(conditionFollows("n > 1", Source::Data, "  n = 0\n  while y > 0:\n    y = y - 1\n    n += 1\n"));
}

TEST(Dependence, AnAnswerForTheWholeBatchIsNotDataToVmap) {
  EXPECT_FALSE(conditionFollows("torch._is_any_true(x > 0)", Source::Data));
  EXPECT_TRUE(conditionFollows("torch._is_any_true(x > 0)", Source::Batch));
}

TEST(Dependence, TheChainLeadsBackToTheArgument) {
  const GraphPtr graph = normalisedGraph(Script("def f(x):\n  return x if x.sum() > 0 else -x\n").function());
  const Node* branch = graph->outputs()[0]->node();
  std::vector<Symbol> kinds;
  for (const Value* step : Dependence(*graph, Aliases(*graph)).chain(branch->input(0)))
    kinds.push_back(step->node()->kind());
  EXPECT_EQ(kinds, (std::vector<Symbol>{aten::Bool, aten::gt, aten::sum, prim::Param}));
}

size_t hazardsIn(const std::string& body) {
  const GraphPtr graph = Script("def f(x, c):\n" + body).after({"simplify"}).graph;
  return findCopyHazards(Aliases(*graph), [](Value* value) { return mergingNode(value) != nullptr; }).size();
}

TEST(CopyHazards, NeedAWriteAndAnotherName) {
  const std::string merge = "  a = x + 1\n  m = a if c else x * 2\n";
  EXPECT_EQ(hazardsIn(merge + "  return m + a\n"), 0);
  EXPECT_EQ(hazardsIn(merge + "  m.add_(1)\n  return m\n"), 0);
  EXPECT_EQ(hazardsIn(merge + "  m.add_(1)\n  return a\n"), 1);
  EXPECT_EQ(hazardsIn(merge + "  a[0].add_(1)\n  return m\n"), 1);
  EXPECT_EQ(hazardsIn("  m = x if c else x * 2\n  m.add_(1)\n  return c\n"), 1);
}

}  // namespace
}  // namespace cfopt::test

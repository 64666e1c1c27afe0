// The passes that write selects and regions, and finish the graph: the shape of what each writes, and its meaning.
#include "test/passes/script.h"

namespace cfopt::test {
namespace {

TEST(ChooseStrategy, SelectsCheapSidesUnlessToldOtherwise) {
  const Script cheap("def f(x):\n  return x * 2 if x > 0 else -x\n");
  FileCheck().check_not("cf::cond")->run(*forTracer(cheap, Strategy::Auto));
  FileCheck().check("cf::cond")->run(*forTracer(cheap, Strategy::Functional));
  const Script costly("def f(x):\n  return x.softmax(0) if x > 0 else -x\n");
  FileCheck().check("cf::cond")->run(*forTracer(costly, Strategy::Auto));
  FileCheck().check_not("cf::cond")->run(*forTracer(costly, Strategy::Select));
  for (Strategy strategy : {Strategy::Select, Strategy::Functional})
    costly.expectSameAs(forTracer(costly, strategy), kBothSigns);
}

TEST(ChooseStrategy, NeverDrawsRandomNumbersForASideThatIsNotTaken) {
  const Script script("def f(x):\n  return torch.rand_like(x) if x > 0 else x\n");
  FileCheck().check("cf::cond")->run(*forTracer(script, Strategy::Select));
}

TEST(ChooseStrategy, NeverDividesByAConstantZeroForASideThatIsNotTaken) {
  const Script script("def f(x):\n  return x + 1 // 0 if x > 0 else x\n");
  script.expectSameAs(forTracer(script, Strategy::Select), {{at::full({}, -1.0)}});
}

TEST(ChooseStrategy, SelectsASideThatHoldsAConstantNumber) {
  const Script script("def f(x):\n  n = int(x)\n  return x * (n + 1 if x > 0 else n)\n");
  FileCheck().check_not("cf::cond")->run(*forTracer(script, Strategy::Select));
}

TEST(WritesAsResults, StoresBackAfterTheOperator) {
  const Script script("def f(x):\n  tail = x[1:]\n  while x.sum() < 9:\n    tail.add_(1)\n  return x * 1\n");
  const GraphPtr graph = forTracer(script, Strategy::Auto);
  FileCheck().check("cf::while_loop")->check("aten::copy_(%x")->run(*graph);
  script.expectSameAs(graph, {{at::zeros(3)}, {at::full(3, 5.0)}});
}

TEST(WritesAsResults, LeavesAWriteToALocalTensor) {
  const Script script("def f(x):\n  while x < 9:\n    x = (x * x).add_(1)\n  return x\n");
  FileCheck().check_not("aten::copy_")->run(*forTracer(script, Strategy::Auto));
}

TEST(LowerToSelects, RunsZeroOneAndTwoTrips) {
  const Script script("def f(x, n):\n  for i in range(int(n)):\n    x = x * 2 + i\n  return x\n");
  const GraphPtr graph = lowerGraph(script.graph()).graph;
  FileCheck().check("prim::Loop")->check("\"merge\"")->run(*graph);
  script.expectSameAs(graph,
                      {{number(1), whole(-1)}, {number(1), whole(0)}, {number(1), whole(1)}, {number(1), whole(2)}});
}

TEST(LowerToSelects, LeavesBranchesOnShapesAlone) {
  const Script script("def f(x):\n  return x * 2 if x.dim() == 1 else x\n");
  EXPECT_FALSE(lowerGraph(script.graph()).changed);
}

TEST(OutlineRegions, MakesOneOperatorOfNestedControlFlow) {
  const Script script("def f(x):\n  while x > 1:\n    x = x / 2 if x > 4 else x - 1\n  return x\n");
  const GraphPtr graph = forTracer(script, Strategy::Functional);
  FileCheck().check("= cf::while_loop(")->check("= cf::fix_shape(")->run(*graph);
  EXPECT_TRUE(std::ranges::none_of(allNodes(graph->block()), isControlFlow));
  script.expectSameAs(graph, {{number(0)}, {number(2)}, {number(9)}});
}

TEST(OutlineRegions, LeavesABranchOnAShape) {
  const Script script("def f(x):\n  return x * 2 if x.dim() == 1 else x\n");
  FileCheck().check_not("cf::")->check("prim::If")->run(*forTracer(script, Strategy::Functional));
}

TEST(ChecksAsRaises, LeavesOnlyStockOperators) {
  const Script script("def f(x):\n  assert x > 0, 'got {}'.format(int(x))\n  return x\n");
  const GraphPtr graph = script.after({"raises-as-checks", "checks-as-raises"}).graph;
  FileCheck().check_not("cf::")->check("\"check\"")->check_not("cf::")->run(*graph);
  script.expectSameAs(graph, kBothSigns);
}

TEST(PromoteOperands, CastsOperands) {
  const Script script("def f(x, s):\n  return torch.where(x > 0, x, s).lerp(-x, s)\n");
  const GraphPtr graph = script.after({"promote-operands"}).graph;
  FileCheck().check("\"promoted\"")->check("aten::where")->check("batchable_lerp")->check("aten::lerp")->run(*graph);
  const at::Tensor wide = at::scalar_tensor(0.25, at::kDouble);
  script.expectSameAs(graph, {{at::ones(2), wide}, {number(-1), wide}, {at::ones(2), wide.expand(2)}});
}

TEST(PromoteOperands, LeavesOperatorsOnNumbers) {
  const Script script("def f(x):\n  return x.clamp(0, 1).lerp(x, 0.5).argmax()\n");
  EXPECT_FALSE(lowerGraph(script.graph()).changed);
}

TEST(PrepareForSaving, SpellsOutOnlyTheFloatsThatWouldLoadAsInts) {
  const Script script("def f(x):\n  return x * 1e10 + 1e9 + 1e17\n");
  const GraphPtr graph = script.after({"prepare-for-saving"}).graph;
  FileCheck().check_count("aten::Float", 1, true)->run(*graph);
  script.expectSameAs(graph, {{whole(3)}});
}

TEST(PrepareForSaving, HidesFactoriesFromFoldingForATracerAlone) {
  const Script script("def f(x):\n  return x + torch.ones(3)\n");
  const GraphPtr graph = script.after({"prepare-for-saving"}, Target::Trace).graph;
  FileCheck().check("unfoldable_false")->run(*graph);
  script.expectSameAs(graph, kBothSigns);
  FileCheck().check_not("unfoldable_false")->run(*script.after({"prepare-for-saving"}).graph);
}

}  // namespace
}  // namespace cfopt::test

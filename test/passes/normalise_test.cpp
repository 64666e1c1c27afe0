// The passes that normalise: the shape of what each writes, and its meaning.
#include "passes/pipeline.h"
#include "passes/support/cleanup.h"
#include "test/passes/script.h"

namespace cfopt::test {
namespace {

TEST(InlineCalls, LeavesNoCall) {
  const Script script("def g(x):\n  return x.sin() if x > 0 else x\ndef f(x):\n  return g(x) + g(-x)\n");
  const GraphPtr graph = script.after({"inline-calls"}).graph;
  FileCheck().check_not("prim::CallFunction")->run(*graph);
  FileCheck().check_count("aten::sin", 2, true)->run(*graph);
  script.expectSameAs(graph, kBothSigns);
}

TEST(InlineCalls, TakesTheOriginalOfALoweredFunction) {
  const Script script("def f(x):\n  return x.sin() if x > 0 else x\n");
  torch::jit::CompilationUnit unit;
  const GraphPtr both = lowerFunction(script.function(), unit).graph;
  FileCheck().check("wants_original")->check("_cfopt_original_")->check("\"merge\"")->run(*both);
  script.expectSameAs(both, kBothSigns);
  const GraphPtr original = lowerGraph(*both, {.passes = {{"inline-calls"}}}).graph;
  FileCheck().check_not("aten::where")->run(*original);
  script.expectSameAs(original, kBothSigns);
  inlineAllCalls(*both);
  FileCheck().check("aten::_is_any_true")->run(*both);
  FileCheck().check_count("aten::sin", 1, true)->run(*both);
}

TEST(InlineCalls, FindsNoOriginalWhereNothingWasLowered) {
  const Script script("def f(x):\n  return x * 2\n");
  torch::jit::CompilationUnit unit;
  FileCheck().check_not("prim::If")->run(*lowerFunction(script.function(), unit).graph);
}

TEST(ExpandOperators, GivesBackTheControlFlow) {
  const Script script("def f(x):\n  assert x > -1, 'too low'\n  while x > 1:\n    x = x / 2\n  return x\n");
  torch::jit::GraphFunction lowered("f", forTracer(script, Strategy::Functional), nullptr);
  const GraphPtr graph = normalisedGraph(lowered);
  FileCheck().check_not("cf::")->check("prim::Loop")->check_not("cf::")->run(*graph);
  script.expectSameAs(graph, kBothSigns);
}

TEST(ExpandOperators, MarksTheRaisesThatStandForAnOperator) {
  const auto expanded = [](const std::string& source) {
    const Script script(source);
    return lowerGraph(*forTracer(script, Strategy::Auto), {.passes = {{"expand-operators"}}}).graph;
  };
  FileCheck()
      .check("prim::RaiseException[cfopt_paraphrase=1]")
      ->run(*expanded("def f(x):\n  return x * (7 // int(x))\n"));
  FileCheck().check("prim::RaiseException(")->run(*expanded("def f(x):\n  assert x > 0\n  return x\n"));
}

TEST(CountersAsData, MakesTheCounterOfALoopOnDataATensor) {
  const Script script("def f(x):\n  i = 0\n  while x > 1:\n    x = x - 1 - i\n    i += 1\n  return x\n");
  const GraphPtr graph = functionalGraph(script.graph()).graph;
  FileCheck().check("cfopt_carries_tensors")->run(*graph);
  for (Node* node : graph->nodes())
    EXPECT_TRUE(node->kind() != prim::Loop || std::ranges::all_of(node->outputs(), isTensor));
  script.expectSameAs(graph, {{number(0)}, {number(2)}, {number(9)}});
}

TEST(CountersAsData, LeavesTheCounterOfAFixedLoopANumber) {
  const Script script("def f(x):\n  n = 0\n  for i in range(3):\n    n += i\n  return x * n\n");
  FileCheck().check(": int = prim::Loop")->run(*functionalGraph(script.graph()).graph);
}

TEST(Simplify, ForwardsInPlaceResultsAndDropsTrivialMerges) {
  const Script script("def f(x):\n  if x > 0:\n    x += 1\n  return x\n");
  const GraphPtr graph = script.after({"simplify"}).graph;
  EXPECT_EQ(graph->outputs()[0], graph->inputs()[0]);
  script.expectSameAs(graph, kBothSigns);
}

TEST(Simplify, KnowsThatOnlyAReturnEndsALoop) {
  for (const std::string rest :
       {"", "    if x < 3:\n      return -x\n", "    if x > 5:\n      continue\n    assert x > 0\n",
        "    for i in range(2):\n      if x < 2 + i:\n        return x * i\n"}) {
    const Script script("def f(x):\n  while True:\n    if x < 1:\n      return x\n    x = x / 2\n" + rest);
    const GraphPtr graph = script.after({"simplify"}).graph;
    EXPECT_TRUE(isTensor(graph->outputs()[0])) << rest;
    script.expectSameAs(graph, {{number(0)}, {number(1)}, {number(5)}, {number(40)}});
  }
}

TEST(Simplify, LeavesTheFlagOfALoopThatCanEndOtherwise) {
  for (const std::string head : {"while True:\n    if x > 9:\n      break", "while x < 9:", "for i in range(1):"}) {
    const Script script("def f(x):\n  " + head + "\n    if x < 1:\n      return x\n    x = x / 2\n");
    const GraphPtr graph = script.after({"simplify"}).graph;
    EXPECT_FALSE(isTensor(graph->outputs()[0])) << head;
    script.expectSameAs(graph, {{number(0)}, {number(5)}, {number(40)}});
  }
}

TEST(HoistPastRaises, LeavesOnlyTheRaiseInTheBranch) {
  const Script script("def f(x):\n  if x > 0:\n    y = x.log()\n  else:\n    assert False, 'no'\n  return y\n");
  const GraphPtr graph = script.after({"hoist-past-raises"}).graph;
  FileCheck().check("prim::RaiseException")->check("aten::log")->run(*graph);
  script.expectSameAs(graph, kBothSigns);
}

TEST(HoistPastRaises, LeavesABranchOnAShape) {
  const Script script("def f(x):\n  if x.dim() > 0:\n    y = x.log()\n  else:\n    assert False, 'no'\n  return y\n");
  FileCheck().check("aten::log")->check("prim::RaiseException")->run(*script.after({"hoist-past-raises"}).graph);
}

TEST(DissolveLists, GivesEachElementAVariable) {
  const Script script(
      "def f(k):\n  counts = [1, 2, 3]\n  counts[int(k)] += 5\n  return torch.tensor(counts[0] * counts[2])\n");
  const GraphPtr graph = script.after({"dissolve-lists"}).graph;
  FileCheck().check_not("aten::_set_item")->run(*graph);
  script.expectSameAs(graph, {{whole(0)}, {whole(1)}, {whole(-1)}});
}

TEST(DissolveLists, LeavesAListThatChangesAfterItEscapes) {
  const Script script("def f(k):\n  a = [1, 2]\n  pair = (a, 0)\n  a[int(k)] = 5\n  return pair, a\n");
  FileCheck().check("aten::_set_item")->run(*script.after({"dissolve-lists"}).graph);
}

TEST(DissolveLists, MarksItsIndexCheckAsAParaphrase) {
  const Script script("def f(k):\n  return k * [1, 2][int(k)]\n");
  FileCheck().check("prim::RaiseException[cfopt_paraphrase=1]")->run(*script.after({"dissolve-lists"}).graph);
}

TEST(SplitAggregates, MergesAnOptionalAsAFlagAndAValue) {
  const Script script(R"(def f(x):
  best: Optional[Tensor] = None
  if x > 0:
    best = x * 2
  return x if best is None else best
)");
  const GraphPtr graph = script.after({"split-aggregates"}).graph;
  FileCheck().check_not("Tensor?")->run(*graph);
  script.expectSameAs(graph, kBothSigns);
}

TEST(SplitAggregates, LeavesListsThatDifferInLength) {
  const Script script("def f(x):\n  parts = [x] if x > 0 else [x, x]\n  return torch.stack(parts)\n");
  FileCheck().check("Tensor[] = prim::If")->run(*script.after({"split-aggregates"}).graph);
}

TEST(SplitMergedAliases, WritesToEachCandidate) {
  const Script script("def f(a, b):\n  larger = a if a > b else b\n  larger.add_(10)\n  return a - b\n");
  const GraphPtr graph = script.after({"split-merged-aliases"}).graph;
  FileCheck().check("aten::add_(%a")->check("aten::add_(%b")->run(*graph);
  script.expectSameAs(graph, {{number(1), number(2)}, {number(2), number(1)}});
}

TEST(SplitMergedAliases, LeavesAMergeThatNothingWrites) {
  const Script script("def f(a, b):\n  larger = a if a > b else b\n  return larger + larger.sin()\n");
  FileCheck().check_count("prim::If", 1, true)->run(*script.after({"split-merged-aliases"}).graph);
}

}  // namespace
}  // namespace cfopt::test

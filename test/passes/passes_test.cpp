// Each pass twice: the shape of what it writes, and its meaning.
#include "cfopt/error.h"
#include "cfopt/jit_pass.h"
#include "passes/normalise.h"
#include "test/passes/script.h"

#include <torch/csrc/jit/passes/pass_manager.h>

namespace cfopt::test {
namespace {

const std::vector<std::vector<at::Tensor>> kBothSigns = {{number(2)}, {number(-3)}, {number(0)}};

TEST(Simplify, ForwardsInPlaceResultsAndDropsTrivialMerges) {
  const Script script("def f(x):\n  if x > 0:\n    x += 1\n  return x\n");
  const GraphPtr graph = script.after({"simplify"}).graph;
  EXPECT_EQ(graph->outputs()[0], graph->inputs()[0]);
  script.expectSameAs(graph, kBothSigns);
}

TEST(HoistPastRaises, LeavesOnlyTheRaiseInTheBranch) {
  const Script script("def f(x):\n  if x > 0:\n    y = x.log()\n  else:\n    assert False, 'no'\n  return y\n");
  const GraphPtr graph = script.after({"hoist-past-raises"}).graph;
  FileCheck().check("prim::RaiseException")->check("aten::log")->run(*graph);
  script.expectSameAs(graph, kBothSigns);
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

TEST(SplitMergedAliases, WritesToEachCandidate) {
  const Script script("def f(a, b):\n  larger = a if a > b else b\n  larger.add_(10)\n  return a - b\n");
  const GraphPtr graph = script.after({"split-merged-aliases"}).graph;
  FileCheck().check("aten::add_(%a")->check("aten::add_(%b")->run(*graph);
  script.expectSameAs(graph, {{number(1), number(2)}, {number(2), number(1)}});
}

TEST(SinkIntoBranches, MovesOnlyWhatSomePathIgnores) {
  const Script ignored("def f(x):\n  y = x.sqrt()\n  return y if x > 0 else x\n");
  const GraphPtr graph = ignored.after({"sink-into-branches"}).graph;
  FileCheck().check("prim::If")->check("aten::sqrt")->run(*graph);
  ignored.expectSameAs(graph, kBothSigns);
  const Script used("def f(x):\n  y = x.sqrt()\n  return y if x > 0 else -y\n");
  FileCheck()
      .check("aten::sqrt")
      ->check("prim::If")
      ->check_not("aten::sqrt")
      ->run(*used.after({"sink-into-branches"}).graph);
}

TEST(LiftNumbers, KeepsPythonArithmeticAndItsErrors) {
  const Script script("def f(x, n):\n  k = int(n)\n  return x * (7 // k) + float(k) / 2\n");
  const LoweredGraph lowered = lowerGraph(script.graph());
  EXPECT_TRUE(lowered.remarks.empty());
  FileCheck().check_not("aten::Int(")->run(*lowered.graph);
  script.expectSameAs(
      lowered.graph,
      {{number(1), whole(-2)}, {number(1), whole(0)}, {number(1), number(NAN)}, {number(1), at::ones(2)}});
}

TEST(RereadDataViews, StoresOnlyTheRow) {
  const Script script("def f(x, i):\n  row = x[int(i)]\n  x.mul_(2)\n  row.add_(1)\n  return row * 1\n");
  const GraphPtr graph = lowerGraph(script.graph()).graph;
  FileCheck().check("aten::mul_")->check("aten::index_put_")->run(*graph);
  const at::Tensor matrix = at::arange(6.0).view({3, 2});
  script.expectSameAs(graph, {{matrix, whole(0)}, {matrix, whole(-1)}, {matrix, whole(3)}});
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

TEST(Refusals, NameTheirCauseAndKeepTheMeaning) {
  const std::pair<std::string, std::string> programs[] = {
      {"  if x > 9:\n    print(x)\n  return x\n", "prints"},
      {"  seen = [x]\n  while x > 1:\n    x = x / 2\n    seen.append(x)\n  return torch.stack(seen)\n",
       "changes a list"},
      {"  return torch.zeros([int(x) + 3])\n", "size here follows the data"},
      {"  name = 'a' if x > 0 else 'b'\n  return name\n", "type str"},
      {"  y = x * 1\n  if x > 0:\n    y.unsqueeze_(0)\n  return y\n", "unsqueeze_"},
      {"  a, b = x * 1, x * 2\n  p, q = a, b\n  while x > 1:\n    x = x - 1\n    p, q = q, p\n  p.add_(1)\n  return "
       "a\n",
       "share memory"},
  };
  for (const auto& [body, reason] : programs) {
    const Script script("def f(x):\n" + body);
    const LoweredGraph lowered = lowerGraph(script.graph());
    ASSERT_FALSE(lowered.remarks.empty()) << body;
    EXPECT_NE(lowered.remarks[0].reason.find(reason), std::string::npos) << lowered.remarks[0].reason;
    script.expectSameAs(lowered.graph, kBothSigns);
  }
}

GraphPtr forTracer(const Script& script, Strategy strategy) {
  return lowerGraph(script.graph(), {.target = Target::Trace, .strategy = strategy}).graph;
}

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

TEST(WritesAsResults, StoresBackAfterTheOperator) {
  const Script script("def f(x):\n  tail = x[1:]\n  while x.sum() < 9:\n    tail.add_(1)\n  return x * 1\n");
  const GraphPtr graph = forTracer(script, Strategy::Auto);
  FileCheck().check("cf::while_loop")->check("aten::copy_(%x")->run(*graph);
  script.expectSameAs(graph, {{at::zeros(3)}, {at::full(3, 5.0)}});
}

TEST(ExpandOperators, GivesBackTheControlFlow) {
  const Script script("def f(x):\n  assert x > -1, 'too low'\n  while x > 1:\n    x = x / 2\n  return x\n");
  torch::jit::GraphFunction lowered("f", forTracer(script, Strategy::Functional), nullptr);
  const GraphPtr graph = normalisedGraph(lowered);
  FileCheck().check_not("cf::")->check("prim::Loop")->check_not("cf::")->run(*graph);
  script.expectSameAs(graph, kBothSigns);
}

TEST(Pipeline, RefusesAnUnknownPass) {
  EXPECT_THROW(Script("def f(x):\n  return x\n").after({"no-such-pass"}), Error);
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

}  // namespace
}  // namespace cfopt::test

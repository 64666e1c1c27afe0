// The passes that lift numbers to tensors and prepare for masks: the shape of what each writes, and its meaning.
#include "test/passes/script.h"

namespace cfopt::test {
namespace {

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

TEST(MergeOutsideNoGrad, MovesTheContextIntoTheSide) {
  const auto unit = std::make_shared<torch::jit::CompilationUnit>();
  const auto noGrad = c10::ClassType::create("__torch__.torch.autograd.grad_mode.no_grad", unit);
  const auto underNoGrad = [&](const std::string& condition) {
    const GraphPtr graph = Script("def f(x):\n  return x * 2 if " + condition + " else x\n").graph().copy();
    Value* context = graph->prependNode(graph->createObject(noGrad))->output();
    graph->create(prim::Enter, {context})->insertAfter(context->node());
    graph->appendNode(graph->create(prim::Exit, {context}));
    return lowerGraph(*graph, {.passes = {{"merge-outside-no-grad"}}}).graph;
  };
  // Only Python can script torch.no_grad, so test_gradients.py has the meaning.
  FileCheck()
      .check("prim::Exit")
      ->check("prim::If")
      ->check("prim::Enter")
      ->check("aten::mul")
      ->check("prim::Exit")
      ->check("block1")
      ->run(*underNoGrad("x > 0"));
  FileCheck().check_count("prim::Enter", 1, true)->run(*underNoGrad("x.dim() > 0"));
}

TEST(RaisesAsChecks, TakesTheNumbersOfAMessageFromTensors) {
  const Script script("def f(x):\n  assert x > 0, 'got {}'.format(int(x))\n  return x\n");
  const GraphPtr graph = script.after({"raises-as-checks"}).graph;
  FileCheck().check("prim::NumToTensor")->check("cf::check")->check_not("prim::RaiseException")->run(*graph);
  script.expectSameAs(graph, kBothSigns);
}

TEST(RaisesAsChecks, LeavesAFixedMessageExceptForATracer) {
  const Script script("def f(x):\n  assert x > 0, 'no'\n  return x\n");
  FileCheck().check_not("cf::check")->run(*script.after({"raises-as-checks"}).graph);
  FileCheck().check("cf::check")->run(*script.after({"raises-as-checks"}, Target::Trace).graph);
}

TEST(LoopsAsWhile, GivesALoopOnDataItsOwnCounter) {
  const Script script("def f(x):\n  for i in range(int(x)):\n    x = x * 2 + i\n  return x\n");
  const GraphPtr graph = script.after({"loops-as-while"}).graph;
  FileCheck().check("aten::lt")->check("prim::Loop")->check("aten::lt")->run(*graph);
  script.expectSameAs(graph, kBothSigns);
}

TEST(LoopsAsWhile, LeavesAFixedLoop) {
  const Script script("def f(x):\n  for i in range(3):\n    x = x * 2 + i\n  return x\n");
  FileCheck().check_not("aten::lt")->run(*script.after({"loops-as-while"}).graph);
}

TEST(RereadDataViews, StoresOnlyTheRow) {
  const Script script("def f(x, i):\n  row = x[int(i)]\n  x.mul_(2)\n  row.add_(1)\n  return row * 1\n");
  const GraphPtr graph = lowerGraph(script.graph()).graph;
  FileCheck().check("aten::mul_")->check("aten::index_put_")->run(*graph);
  const at::Tensor matrix = at::arange(6.0).view({3, 2});
  script.expectSameAs(graph, {{matrix, whole(0)}, {matrix, whole(-1)}, {matrix, whole(3)}});
}

TEST(RereadDataViews, LeavesARowOfMemoryThatNeverChanges) {
  const Script script("def f(x, i):\n  row = x[int(i)]\n  return row + row.sin()\n");
  FileCheck().check_count("aten::select", 1, true)->run(*script.after({"reread-data-views"}).graph);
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

TEST(LiftNumbers, LeavesNumbersFromShapes) {
  EXPECT_FALSE(lowerGraph(Script("def f(x):\n  return x * (7 // x.size(0))\n").graph()).changed);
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

TEST(ReplaceOpaqueOperators, StoresByMaskAndCountsBySizes) {
  const Script script("def f(x):\n  x[x < 0] = 0.0\n  return x.max() * x.numel()\n");
  const GraphPtr graph = script.after({"replace-opaque-operators"}).graph;
  FileCheck().check("filled_by_mask")->check("aten::amax")->check("\"count\"")->check_not("aten::numel")->run(*graph);
  script.expectSameAs(graph, {{at::arange(4.0) - 2}, {-at::ones(2)}});
}

TEST(ReplaceOpaqueOperators, ChecksEachIndexOnce) {
  for (const std::string row : {"x[i]", "x.movedim(0, 1)[i]", "x[int(i)]"}) {
    const Script script("def f(x, i):\n  return " + row + "\n");
    const GraphPtr graph = script.after({"lift-numbers", "replace-opaque-operators"}).graph;
    FileCheck().check_count(" cf::check(", row == "x[int(i)]" ? 2 : 1, true)->run(*graph);  // int() has one.
    script.expectSameAs(graph, {{at::eye(2), whole(1)}});
  }
}

TEST(BatchFreshTensors, CopiesATensorThatDataIsWrittenInto) {
  const Script script("def f(x):\n  y = torch.zeros(3)\n  y[1] = x\n  return y\n");
  const GraphPtr graph = script.after({"batch-fresh-tensors"}).graph;
  FileCheck().check("aten::zeros")->check("batched_like")->check("aten::copy_")->run(*graph);
  script.expectSameAs(graph, kBothSigns);
}

TEST(BatchFreshTensors, LeavesOneThatHasTheBatchAlready) {
  const Script script("def f(x):\n  return (x * 2).add_(x)\n");
  FileCheck().check_not("batched_like")->run(*script.after({"batch-fresh-tensors"}).graph);
}

TEST(CopySavedOperands, CopiesOnlyWhatIsOverwrittenLater) {
  const Script script("def f(x):\n  y = x.sin()\n  if x > 0:\n    x.mul_(2)\n  return y + x.cos()\n");
  const GraphPtr graph = script.after({"lift-numbers", "copy-saved-operands"}).graph;
  FileCheck().check("\"saved\"")->check("aten::sin")->check_not("\"saved\"")->run(*graph);
  script.expectSameAs(graph, kBothSigns);
}

TEST(KeepUnusedDraws, KeepsTheStream) {
  const Script script("def g():\n  return torch.rand(3)\ndef f(x):\n  g()\n  return x + torch.rand([])\n");
  const GraphPtr graph = script.after({"inline-calls", "keep-unused-draws"}).graph;
  FileCheck().check_count("\"keep\"", 1, true)->run(*graph);
  at::manual_seed(0);
  at::rand(3);
  const at::Tensor second = at::rand({});
  at::manual_seed(0);
  EXPECT_TRUE(torch::jit::GraphFunction("f", graph, nullptr)({number(0)}).toTensor().equal(second));
}

}  // namespace
}  // namespace cfopt::test

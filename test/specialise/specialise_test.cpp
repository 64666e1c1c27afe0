// The typed graph, and each of its passes: the shape of the output, and its meaning against the original.
#include "specialise/specialise.h"

#include <torch/csrc/jit/ir/irparser.h>

#include <regex>

#include "operators/bounded/rules.h"
#include "passes/pipeline.h"
#include "passes/typed/typed.h"
#include "support/location.h"
#include "test/passes/script.h"

namespace cfopt::test {
namespace {

class Typed {
 public:
  Typed(const std::string& source, const Stack& arguments, Reader reader = Reader::Executor)
      : script_(source),
        source_(normalisedGraph(script_.function())),
        typed(specialise(*source_, arguments, {.reader = reader, .isSingle = true})) {}

  Graph& graph() const { return *typed.graph; }

  /// For a function from tensors to one tensor: the same result, and the same writes to the arguments.
  void expectSameAsOriginal(const std::vector<at::Tensor>& call) const {
    const torch::jit::GraphOptimizerEnabledGuard plainInterpreter(false);
    Stack original = c10::fmap(call, [](const at::Tensor& each) { return IValue(each.clone()); });
    const at::Tensor wanted = script_.function()(original).toTensor();
    Stack stack = c10::fmap(call, [](const at::Tensor& each) { return IValue(each.clone()); });
    Stack afterwards = stack;
    torch::jit::InterpreterState(torch::jit::Code(typed.graph, "typed")).run(stack);
    EXPECT_TRUE(stack[0].toTensor().equal(wanted)) << graph();
    for (size_t i = 0; i < call.size(); ++i)
      EXPECT_TRUE(afterwards[i].toTensor().equal(call[i])) << "it wrote in place";
    for (size_t output = 1; const size_t leaf : typed.writtenLeaves) afterwards[leaf] = stack[output++];
    for (size_t i = 0; i < call.size(); ++i) EXPECT_TRUE(afterwards[i].toTensor().equal(original[i].toTensor()));
  }

 private:
  Script script_;
  GraphPtr source_;

 public:
  TypedGraph typed;
};

at::Tensor grid() {
  return at::arange(12.0).view({3, 4});
}

std::string refusalOf(const std::string& source, const Stack& arguments) {
  try {
    const Typed typed(source, arguments);
  } catch (const Refusal& refusal) {
    return refusal.what();
  }
  return "";
}

GraphPtr parsed(const std::string& text) {
  auto graph = std::make_shared<Graph>();
  torch::jit::parseIR(text, graph.get());
  return graph;
}

TEST(Specialise, LeavesNoContainerOptionalOrDispatchOnShapes) {
  const Typed typed(R"(
def f(xs: List[Tensor], bias: Optional[Tensor], scales: Dict[str, float]):
  pair = (xs[0], xs[1] * scales["b"])
  if bias is not None and pair[0].dim() == 2:
    return pair[0] + bias
  return pair[0] + pair[1] if len(xs) == 2 else pair[0]
)",
                    {c10::List<at::Tensor>({grid(), grid()}), IValue(), [] {
                       c10::Dict<std::string, double> scales;
                       scales.insert("b", 0.5);
                       return scales;
                     }()});
  EXPECT_EQ(typed.typed.inputLeaves, (std::vector<size_t>{0, 1}));
  FileCheck().check("Float(3, 4")->check("aten::mul")->check("aten::add")->run(typed.graph());
  for (const char* gone : {"prim::If", "Tuple", "__getitem__", "aten::dim"})
    FileCheck().check_not(gone)->run(typed.graph());
}

TEST(Specialise, KeepsALoopAndPeelsTheTripThatSettlesAType) {
  const Typed typed(
      "def f(x):\n  y = x[0, 0]\n  for _ in range(99):\n    y = y + x\n    if y.sum() > 200:\n      break\n  return "
      "y\n",
      {grid()});
  typed.expectSameAsOriginal({grid()});
  FileCheck().check("aten::add")->check("prim::Loop")->check("aten::add")->run(typed.graph());
}

TEST(Specialise, GivesEachOperatorItsLine) {
  const Typed typed("def f(x, i):\n  x[int(i) % 3] += 1\n  return x.data.t()\n", {grid(), whole(1)}, Reader::Kernel);
  for (const Node* node : allNodes(typed.graph().block())) {
    if (node->maybeSchema() != nullptr) {
      EXPECT_GT(locateExactly(node).line, 1) << *node;
    }
  }
}

TEST(Specialise, WritesArithmeticAndLargerOperatorsAsCoreOnesForAKernel) {
  const std::string source = "def f(x, i):\n  return torch.outer(x[0], x[1]) * (int(i) // 2)\n";
  FileCheck().check("aten::outer")->check("aten::floordiv")->run(Typed(source, {grid(), whole(5)}).graph());
  const Typed typed(source, {grid(), whole(5)}, Reader::Kernel);
  FileCheck().check_not("aten::outer")->check("cf::check")->check("aten::floor_divide")->run(typed.graph());
  for (const int64_t i : {5, -5}) typed.expectSameAsOriginal({grid(), whole(i)});
}

TEST(Specialise, RefusesWhatHasNoType) {
  FileCheck().check("depends on the data")->run(refusalOf("def f(x):\n  return x[x > 0]\n", {grid()}));
  FileCheck().check("one path gives")->run(refusalOf("def f(x):\n  return x[0] if x.sum() > 0 else x\n", {grid()}));
  FileCheck().check("no type tells it")->run(refusalOf("def f(x):\n  return x.stride(0)\n", {grid()}));
}

TEST(RemoveWrites, TakesAViewAgainAfterAWrite) {
  const Typed typed("def f(x, i):\n  row = x[1]\n  x[:, int(i)].mul_(2)\n  return row + 0\n", {grid(), whole(0)});
  FileCheck()
      .check("cf::positions")
      ->check("cf::store[")
      ->check("aten::select")
      ->check("aten::add")
      ->run(typed.graph());
  EXPECT_EQ(typed.typed.writtenLeaves, std::vector<size_t>{0});
  for (const int64_t i : {0, 3, -2}) typed.expectSameAsOriginal({grid(), whole(i)});
}

TEST(RemoveWrites, CarriesWhatBranchesAndLoopsWrite) {
  const Typed typed(R"(
def f(x, n):
  y = x.t().clone()
  for i in range(int(n)):
    if y[i % 4].sum() > 14:
      y.t().view(-1)[i] = -1
    else:
      x.add_(1.5)
  return y
)",
                    {grid(), whole(0)});
  for (const int64_t trips : {0, 1, 2, 9}) typed.expectSameAsOriginal({grid(), whole(trips)});
}

TEST(RemoveWrites, FollowsAViewThatOnlyOneSideGives) {
  const Typed typed(
      "def f(x, c):\n  row = x[0] if c > 0 else x.t()[1:].t()[2].clone().repeat(2)[:4]\n  row.add_(1)\n  return x + "
      "0\n",
      {grid(), number(1)});
  for (const double c : {1, -1}) typed.expectSameAsOriginal({grid(), number(c)});
}

TEST(RemoveWrites, KeepsTheDtypeOfTheTarget) {
  const Typed typed("def f(x):\n  y = x.clone()\n  y.gt_(4)\n  return y.add_(x.double() / 3)\n", {grid()});
  typed.expectSameAsOriginal({grid()});
}

TEST(RemoveWrites, RefusesWhereACopyWouldShow) {
  const std::string source =
      "def f(x, n):\n  y = x\n  while n > 0:\n    y, n = y.t().t(), n - 1\n    y = y * 1 if n > 2 else y\n    "
      "y.add_(1)\n  return y\n";
  FileCheck().check("another name on some paths only")->run(refusalOf(source, {grid(), whole(1)}));
  FileCheck()
      .check("overlaps another operand")
      ->run(refusalOf("def f(x):\n  return x[:, :3].add_(x[:, 1:])\n", {grid()}));
}

TEST(FillAbsent, GivesZerosToThePathWithoutAValue) {
  const Typed typed(
      "def f(x):\n  for i in range(int(x[0, 1])):\n    if x[1, i] > 3:\n      return x * 2\n  return -x\n", {grid()});
  FileCheck()
      .check_not("prim::Uninitialized")
      ->check("aten::zeros")
      ->check_not("prim::Uninitialized")
      ->run(typed.graph());
  typed.expectSameAsOriginal({grid()});
  typed.expectSameAsOriginal({-grid()});
}

TEST(RemoveUnused, KeepsWhatMayRaise) {
  const Typed typed("def f(x, i):\n  return x * x.t().size(0) * x[int(i)].size(0)\n", {grid(), whole(0)});
  FileCheck().check_not("aten::t")->check("aten::select")->run(typed.graph());
}

TEST(VerifyTyped, TakesOnlyTypedGraphs) {
  const std::string head = "graph(%x : Float(2, strides=[1], device=cpu)):\n";
  const std::string type = "Float(2, strides=[1], device=cpu)";
  EXPECT_NO_THROW(verifyTyped(*parsed(head + "  %y : " + type + " = aten::neg(%x)\n  return (%y)")));
  for (const std::string& wrong :
       {"  %y : " + type + " = aten::neg_(%x)", std::string("  %y : Tensor = aten::neg(%x)"),
        "  %y : " + type + " = prim::Uninitialized()", "  %y : (" + type + ") = prim::TupleConstruct(%x)",
        std::string("  %y : Tensor[] = prim::ListConstruct(%x)")}) {
    EXPECT_THROW(verifyTyped(*parsed(head + wrong + "\n  return (%y)")), std::logic_error) << wrong;
  }
  EXPECT_THROW(verifyTyped(*parsed("graph(%x : Tensor):\n  return (%x)")), std::logic_error);
}

TEST(BoundedRules, AllCompile) {
  const std::regex definition(R"(\ndef (\w+)\()");
  for (const std::string text :
       {kPaddingScripts, kMovementScripts, kSelectionScripts, kNumericScripts, kCompositeScripts}) {
    for (std::sregex_iterator found(text.begin(), text.end(), definition); found != std::sregex_iterator(); ++found)
      EXPECT_NE(findBoundedScript((*found)[1]), nullptr);
  }
}

}  // namespace
}  // namespace cfopt::test

#include "passes/support/number_rules.h"

#include <torch/csrc/autograd/function.h>

#include <future>

#include <torch/csrc/jit/ir/constants.h>

#include <set>

#include "analysis/effects.h"
#include "operators/numbers.h"
#include "operators/operators.h"
#include "passes/helpers/helpers.h"
#include "passes/support/views.h"
#include "support/symbols.h"

namespace cfopt {
namespace {

using Names = std::set<std::string_view>;
using Arguments = std::vector<Emitter::Argument>;

const std::map<std::string_view, std::string> kReadHelpers = {
    {"Bool", "read_bool"},   {"is_nonzero", "read_bool"},  {"Int", "read_int"},
    {"Float", "read_float"}, {"item", "read_number"},      {"_local_scalar_dense", "read_number"},
    {"equal", "read_equal"}, {"allclose", "read_allclose"}};
const Names kImplicitReads = {"IntImplicit", "FloatImplicit", "ScalarImplicit"};

bool makesTensorOfNumbers(const Node* node) {
  return (node->kind() == aten::tensor || node->kind() == aten::as_tensor) && !isTensor(node->input(0));
}

bool isLiteralData(const Value* data) {
  return isPythonNumber(data) || (data->node()->kind() == prim::ListConstruct && !data->node()->inputs().empty() &&
                                  std::ranges::all_of(data->node()->inputs(), isLiteralData));
}

bool onlyFeedsTensor(const Node* list) {
  return std::ranges::all_of(list->output()->uses(), [](const torch::jit::Use& use) {
    if (use.user->kind() == prim::ListConstruct) return onlyFeedsTensor(use.user);
    if (use.offset != 0 || !makesTensorOfNumbers(use.user) || !isLiteralData(use.user->input(0))) return false;
    const Value* requiresGrad = argumentNamed(use.user, "requires_grad");
    return requiresGrad == nullptr || torch::jit::constant_as<bool>(requiresGrad) == false;
  });
}

/// The one argument that may be lifted in a fill or a select.
Value* fillArgument(const Node* node) {
  const std::string_view name = pureName(node);
  if (name == "full" || name == "full_like" || name == "new_full") return argumentNamed(node, "fill_value");
  if (name == "fill" || name == "masked_fill") return argumentNamed(node, "value");
  if (name == "select") return isTensor(node->input(0)) ? node->input(2) : nullptr;
  if (name == "scalar_tensor" || name == "NumToTensor") return node->input(0);
  if (!makesTensorOfNumbers(node)) return nullptr;
  const Value* requiresGrad = argumentNamed(node, "requires_grad");
  return requiresGrad == nullptr || torch::jit::constant_as<bool>(requiresGrad) == false ? node->input(0) : nullptr;
}

Value* liftArithmetic(const Emitter& emit, Node* node, const TensorOf& tensorOf) {
  const NumberRule rule = *numberRuleOf(pureName(node));
  Arguments operands;
  for (Value* input : node->inputs()) {
    operands.emplace_back(rule.takesDoubles ? emit.helper("number_Float", {tensorOf(input)}) : tensorOf(input));
  }
  if (rule.function == nullptr) return emit.op(rule.tensorOperator, operands);
  Value* result = emit.helper(rule.function->name(), operands);
  const bool isWholePower = node->kind() == aten::pow && node->output()->type()->cast<c10::IntType>();
  return isWholePower ? emit.helper("number_Int", {result}) : result;
}

/// The elements that torch.tensor takes, as one tensor of bool, int64 or float64.
Value* stackNumbers(const Emitter& emit, Value* data, const TensorOf& tensorOf) {
  if (isPythonNumber(data)) return tensorOf(data);
  std::vector<Value*> parts;
  for (Value* element : data->node()->inputs()) parts.push_back(stackNumbers(emit, element, tensorOf));
  return emit.op(aten::stack, {emit.list(c10::TensorType::get(), parts)});
}

Value* liftFill(const Emitter& emit, Node* node, const TensorOf& tensorOf) {
  const std::string_view name = pureName(node);
  Value* number = fillArgument(node);
  if (name == "NumToTensor") return emit.op(aten::clone, {tensorOf(number)});
  if (name == "select" && isStoreTarget(node)) {
    Node* store = node->output()->uses()[0].user;
    Emitter::before(store).helper("store_row", {node->input(0), node->input(1), tensorOf(number), store->input(1)});
    return nullptr;
  }
  if (name == "select") return emit.helper("row", {node->input(0), node->input(1), tensorOf(number)});
  if (makesTensorOfNumbers(node)) {
    return emit.helper("as_tensor", {stackNumbers(emit, number, tensorOf), node->input(1), node->input(2)});
  }
  if (name == "fill" || name == "masked_fill") {
    Value* self = node->input(0);
    Value* filled = emit.helper("element_of", {self, tensorOf(number)});
    filled = name == "fill" ? emit.op(aten::clone, {emit.op(aten::expand_as, {filled, self})})
                            : emit.op(aten::where, {node->input(1), filled, self});
    return writtenBy(node).empty() ? filled : emit.op(aten::copy_, {self, filled});
  }
  // The same factory, filled with zero, gives the shape, dtype and device.
  Value* dtype = argumentNamed(node, "dtype");
  if (name == "full") dtype = emit.op(prim::dtype, {emit.helper("as_tensor", {tensorOf(number), dtype, IValue()})});
  Node* like = emit.clone(node, {{number, emit.constant(0)}});
  like->replaceInput(*node->schema().argumentIndexWithName("dtype"), dtype);
  Value* element = emit.helper("element_of", {like->output(), tensorOf(number)});
  return emit.op(aten::clone, {emit.op(aten::expand_as, {element, like->output()})});
}

/// Whether autograd gives no gradient to an element that equals a bound which is a number. That depends on the release.
bool boundsStopTies() {
  const auto ask = [] {
    const at::Tensor clamped = at::zeros({}).requires_grad_().clamp_min(0);
    return (*clamped.grad_fn())({at::ones({})})[0].item<double>() == 0;
  };
  static const bool stops = std::async(std::launch::async, ask).get();  // A new thread has none of the caller's modes.
  return stops;
}

/// A bound that is a tensor would share that gradient with the element instead.
Value* withTiesStopped(const Emitter& emit, Node* clamp, const Arguments& operands) {
  Value *self = clamp->input(0), *stopped = self;
  for (const torch::jit::NamedValue& operand : operands | std::views::drop(1)) {
    Value* bound = operand.value(emit.graph());
    if (isTensor(bound))
      stopped = emit.op(aten::where, {emit.op(aten::eq, {self, bound}), emit.op(aten::detach, {self}), stopped});
  }
  return writtenBy(clamp).empty() ? stopped : emit.op(aten::copy_, {self, stopped});
}

/// Calls the overload that takes tensors for its Scalars, each cast as a Python number would be.
Value* liftScalarOperands(const Emitter& emit, Node* node, const IsLifted& isLifted, const TensorOf& tensorOf) {
  const std::string_view name = pureName(node);
  const auto& declared = node->schema().arguments();
  const auto candidates = node->inputs().slice(name == "where" ? 1 : 0);
  const auto tensor = std::ranges::find_if(candidates, isTensor);
  Value* partner = tensor == candidates.end() ? emit.constant(IValue()) : *tensor;
  const bool divides = (name == "div" || name == "true_divide") && node->inputs().size() == 2;
  if ((divides || name == "mul") && writtenBy(node).empty()) {
    return emit.helper("scaled", {partner, tensorOf(node->input(1)), divides});
  }

  Arguments positional;
  Arguments keywords;
  for (size_t i = 0; i < declared.size(); ++i) {
    Value* input = node->input(i);
    if (declared[i].name() == "alpha" && isLifted(input)) {
      Value* other = positional[name == "rsub" ? 0 : 1].value(emit.graph());
      Value* factor = emit.helper("weak", {tensorOf(input), partner});
      positional[name == "rsub" ? 0 : 1] = emit.op(aten::mul, {other, factor});
    } else if (declared[i].name() == "alpha" || declared[i].kwarg_only()) {
      keywords.emplace_back(declared[i].name(), input);
    } else if (takesScalar(declared[i]) && !input->mustBeNone()) {
      const char* cast = divides ? "weak_divisor" : name == "pow" && i == 1 ? "weak_exponent" : "weak";
      positional.emplace_back(emit.helper(cast, {tensorOf(input), partner}));
    } else {
      positional.emplace_back(input);
    }
  }
  if ((name.starts_with("clamp") || name == "clip") && boundsStopTies())
    positional[0] = withTiesStopped(emit, node, positional);
  return emit.op(node->kind(), positional, keywords);
}

}  // namespace

bool canLiftRead(const Node* node) {
  const std::string_view name = pureName(node);
  return isTensor(node->input(0)) && (kReadHelpers.contains(name) || kImplicitReads.contains(name));
}

Value* liftRead(const Emitter& emit, Node* node) {
  const std::string_view name = pureName(node);
  if (!kImplicitReads.contains(name)) return emit.helper(kReadHelpers.at(name), Emitter::inputsOf(node));
  Value* number = emit.helper("read_implicit", {node->input(), name == "IntImplicit"});
  return name == "FloatImplicit" ? emit.helper("number_Float", {number}) : number;
}

Value* tensorMeasuredBy(const Node* node) {
  const Symbol kind = node->kind();
  if (kind == kNumel || kind == aten::len || (kind == aten::size && node->inputs().size() == 2)) {
    return isTensor(node->input(0)) ? node->input(0) : nullptr;
  }
  if (kind != aten::__getitem__ && kind != prim::ListUnpack) return nullptr;
  const Node* sizes = node->input(0)->node();
  const auto isRead = [](const torch::jit::Use& use) { return writtenBy(use.user).empty(); };
  return sizes->kind() == aten::size && std::ranges::all_of(node->input(0)->uses(), isRead) ? sizes->input(0) : nullptr;
}

Value* liftSize(const Emitter& emit, Node* node, size_t slot) {
  Value* tensor = tensorMeasuredBy(node);
  if (node->kind() == kNumel) {
    return emit.op(aten::sum, {emit.op(aten::ones_like, {tensor}, {{"dtype", IValue(at::kLong)}})});
  }
  return emit.op(cf::size,
                 {tensor, node->inputs().size() == 2 ? node->input(1) : emit.constant(static_cast<int64_t>(slot))});
}

bool canLiftUse(const Node* node, const IsLifted& isLifted) {
  const std::string_view name = pureName(node);
  if (node->kind() == prim::ListConstruct) return isLiteralData(node->output()) && onlyFeedsTensor(node);
  const c10::FunctionSchema* schema = node->maybeSchema();
  if (schema == nullptr || node->outputs().size() != 1 || schema->is_vararg()) return false;
  if (isArithmetic(node)) return numberRuleOf(name).has_value();
  if (!isTensor(node->outputs()[0]) || argumentNamed(node, "out") != nullptr) return false;
  const Value* fill = fillArgument(node);
  size_t fills = 0;
  for (size_t i = 0; i < node->inputs().size(); ++i) {
    Value* input = node->input(i);
    const bool isOperand = has(node, kTensorOverload) && takesScalar(schema->arguments()[i]);
    if (isOperand && !isPythonNumber(input) && !input->mustBeNone()) return false;
    if (isLifted(input) && !isOperand && (input != fill || ++fills > 1)) return false;
  }
  return true;
}

Value* liftUse(const Emitter& emit, Node* node, const IsLifted& isLifted, const TensorOf& tensorOf) {
  if (isArithmetic(node)) return liftArithmetic(emit, node, tensorOf);
  if (fillArgument(node) != nullptr) return liftFill(emit, node, tensorOf);
  return liftScalarOperands(emit, node, isLifted, tensorOf);
}

Value* tensorOfPlainNumber(const Emitter& emit, Value* number) {
  const auto kind = number->type()->kind();
  if (kind == c10::TypeKind::NumberType) {
    return isAbsent(number) ? emit.absent(c10::TensorType::get()) : emit.op(prim::NumToTensor, {number});
  }
  const at::ScalarType dtype = kind == c10::TypeKind::BoolType    ? at::kBool
                               : kind == c10::TypeKind::FloatType ? at::kDouble
                                                                  : at::kLong;
  Value* fill = isAbsent(number) ? emit.constant(0) : dtype == at::kBool ? emit.op(aten::Int, {number}) : number;
  return emit.op(aten::full, {emit.list(c10::IntType::get(), {}), fill}, {{"dtype", IValue(dtype)}});
}

}  // namespace cfopt

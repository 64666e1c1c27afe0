// A call of an operator on operands that are not all known.
#include <ATen/CPUGeneratorImpl.h>
#include <c10/util/ScopeExit.h>

#include "analysis/effects.h"
#include "operators/bounded/rules.h"
#include "operators/numbers.h"
#include "operators/operators.h"
#include "operators/run.h"
#include "specialise/evaluator.h"
#include "support/errors.h"
#include "support/symbols.h"

namespace cfopt {
namespace {

/// The floats of a larger stand-in stay as they are.
constexpr int64_t kMaxFilled = 1 << 16;

bool isPosition(const c10::Argument& formal) {
  return formal.name() == "index" || formal.name() == "start";
}

c10::Device deviceOfResult(const Node* node, const Stack& inputs, c10::Device device) {
  const std::string_view name = pureName(node);
  if (name == "cpu" || name == "cuda") return c10::Device(std::string(name));
  const bool followsLast = node->kind() == aten::to || node->kind() == aten::type_as;
  for (const IValue& input : inputs) {
    if (input.isDevice()) return input.toDevice();
    forEachLeaf(input, [&](const IValue& leaf) {
      if (tensorIn(leaf) != nullptr && (device.is_cpu() || followsLast)) device = tensorIn(leaf)->device;
    });
  }
  return device;
}

}  // namespace

bool takesAnyNumber(const Node* node, const c10::Argument& formal) {
  const bool isData = &formal == node->schema().arguments().data();
  return (takesScalar(formal) && !has(node, kShapeFromNumbers)) ||
         (has(node, kTakesNumbers) && (isPosition(formal) || isData)) || formal.name() == "pin_memory";
}

IValue Evaluator::call(Symbol kind, Stack arguments) {
  Node* node = residue_.match(kind, arguments);
  for (const Value* given : node->inputs().slice(arguments.size())) arguments.push_back(*torch::jit::toIValue(given));
  return apply(node, arguments).at(0);
}

IValue Evaluator::readAs(const IValue& model, const IValue& tensor) {
  if (!isNumber(model)) throw Refusal("it reads a complex number; keep that in a tensor");
  return call(model.isBool() ? aten::Bool : model.isInt() ? aten::Int : aten::Float, {tensor});
}

void Evaluator::requireTypable(const Node* node, const Stack& inputs) const {
  if (isEndOfGradient(node))
    return isFor(Reader::Kernel) ? void() : throw Refusal("torch.func.grad cannot be cut into steps");
  const bool isTagged = node->maybeOperator() != nullptr &&
                        std::ranges::count(node->getOperator().getTags(), at::Tag::dynamic_output_shape) > 0;
  if (has(node, kShapeFromData) ? !sizingOperands(node).empty() : isTagged) {
    throw Refusal(
        "the size of its result depends on the data; keep the full size, and mask the inputs with torch.where", nullptr,
        Refusal::Cure::Bounds);
  }
  const bool hasForm = operatorOf(node).fitsKernels() || (isArithmetic(node) && numberRuleOf(pureName(node)));
  const bool holdsUnknown =
      std::ranges::any_of(inputs, [](const IValue& each) { return anyLeaf(each, isUnknownNumber); });
  const auto takesTensor = [](const IValue& each) {
    return anyLeaf(each, [](const IValue& leaf) { return tensorIn(leaf) != nullptr; });
  };
  if (isFor(Reader::Kernel) && !hasForm) {
    if (holdsUnknown && std::ranges::none_of(inputs, takesTensor)) refuseUnknownNumber("an operand");
    throw Refusal("it has no translation to a kernel", nullptr,
                  hasOnlyBoundedForm(pureName(node)) ? Refusal::Cure::Bounds : Refusal::Cure::None);
  }
  const Effect effect = effectOf(node);
  if (effect == Effect::Random && !isFor(Reader::PyTorch)) throw Refusal("it draws random numbers");
  if (node->maybeOperator() == nullptr || effect > Effect::Random ||
      (node->kind() == cf::custom_backward && isFor(Reader::PyTorch)))
    throw Refusal("the types of its results, or its effects, cannot be told");

  const auto& formals = node->schema().arguments();
  for (size_t i = 0; holdsUnknown && !isArithmetic(node) && i < inputs.size(); ++i) {
    if (!anyLeaf(inputs[i], isUnknownNumber) || (i < formals.size() && takesAnyNumber(node, formals[i]))) continue;
    refuseUnknownNumber(i < formals.size() ? "'" + formals[i].name() + "'" : "an operand");
  }
  for (const Value* written : writtenBy(node)) {
    if (written != node->input(0) || !isTensor(written) || argumentNamed(node, "out") != nullptr)
      throw Refusal("it writes to an operand other than its first tensor");
    if (has(node, kChangesLayout)) throw Refusal("it changes the shape of a tensor in place");
    if (sharedStorages_.contains(modelOf(inputs[0]).toTensor().storage().unsafeGetStorageImpl()))
      throw Refusal("it writes to a tensor that all samples share");
  }
  const auto isStatistic = [&](const Value* input) { return isTensor(input) && isRunningStatistic(node, input); };
  if (!isFor(Reader::PyTorch) && std::ranges::any_of(node->inputs(), isStatistic)) {
    const Value* mode = argumentNamed(node, "training");
    if (mode == nullptr || torch::jit::constant_as<bool>(mode) != false) throw Refusal("it updates running statistics");
  }
}

Stack Evaluator::probe(Node* node, const Stack& inputs) {
  const Guard::Kind guard = operatorOf(node).guard.kind;
  const std::vector<size_t> guarded = guardedInputs(node);
  const auto& formals = node->schema().arguments();
  const bool mayReadElements = formals.empty() || formals[0].alias_info() == nullptr || !writtenBy(node).empty();
  // An error must not come from what the memory happened to hold.
  const auto harmless = [&](const IValue& leaf, size_t position) -> IValue {
    IValue model = modelOf(leaf);
    if (model.isDevice()) return c10::Device(at::kCPU);
    if (isUnknownNumber(leaf) && !model.isBool())
      return model.isDouble() ? IValue(1.0) : IValue(isPosition(formals[position]) ? 0 : 1);
    if (!model.isTensor()) return model;
    const at::Tensor& tensor = model.toTensor();
    if (std::ranges::count(guarded, position) > 0 && guard != Guard::Divisor &&
        (position > 0 || writtenBy(node).empty())) {
      const at::Tensor fresh = at::full_like(tensor, guard == Guard::Probability ? 1 : 0);
      if (guard == Guard::Matrix && fresh.dim() >= 2) fresh.diagonal(0, -2, -1).fill_(1);
      return fresh;
    }
    const bool isReal = isLent(tensor) && sharedStorages_.contains(tensor.storage().unsafeGetStorageImpl());
    if (isReal && tensor.numel() == 1) return mayReadElements ? at::ones_like(tensor) : tensor;
    if (!isReal && mayReadElements && (tensor.numel() <= kMaxFilled || !tensor.is_floating_point()))
      tensor.fill_(has(node, kElementwise) ? 1 : 0);
    return model;
  };
  Stack standIns;
  for (const IValue& input : inputs)
    standIns.push_back(mapLeaves(input, [&](const IValue& leaf) { return harmless(leaf, standIns.size()); }));
  if (node->kind() == cf::watch) return {at::empty_like(standIns[0].toTensor(), at::MemoryFormat::Contiguous)};
  if (pureName(node) == "cuda") return {standIns[0]};

  at::Generator generator = at::detail::getDefaultCPUGenerator();
  const at::Tensor state = effectOf(node) == Effect::Random ? generator.get_state() : at::Tensor();
  const auto undoDraws = c10::make_scope_exit([&] {
    if (state.defined()) generator.set_state(state);
  });
  try {
    return runOperator(node, std::move(standIns));
  } catch (const std::exception& error) {
    // The stand-ins may be to blame, unless a kernel form vouches for them. Even so, a sample that fails is run again.
    // Under bounds, a path that no sample takes may index what has shrunk to nothing.
    const bool isOutOfRange = bounds_ && node->kind() == aten::select;
    if ((isFor(Reader::PyTorch) && !isOutOfRange) || !(operatorOf(node).fitsKernels() || isArithmetic(node)))
      throw Refusal("it fails on operands of these types: " + lastLineOf(error));
    node->destroy();
    raise(lastLineOf(error));
  }
}

IValue Evaluator::declareResult(Value* value, const IValue& model, const Stack& inputs) {
  const Node* node = value->node();
  if (model.isList()) {
    const Stack models = childrenOf(model);
    Stack elements;
    for (Value* element : residue_.append(prim::ListUnpack, {value}, models.size())->outputs())
      elements.push_back(declareResult(element, models[element->offset()], inputs));
    return withChildren(model, std::move(elements));
  }
  const bool comparesDevices = model.isBool() && !inputs.empty() && modelOf(inputs[0]).isDevice();
  if (isNumber(model) && (has(node, kReadsData) || isArithmetic(node) || comparesDevices))
    return Residue::declare(value, {.model = model});
  if (!model.isTensor() || !isPlainMemory(model.toTensor()))
    throw Refusal("its result is not an ordinary tensor, and no type tells it");
  const at::Tensor& tensor = model.toTensor();
  Variable result{.model = model, .device = deviceOfResult(node, inputs, options_.device.value_or(at::kCPU))};
  if (result.device == at::kCUDA && hasGpu_) result.device = currentGpu();
  // The order of a result's strides follows that of the operands'.
  const bool hasOrder = std::ranges::count_if(tensor.sizes(), [](int64_t size) { return size > 1; }) > 1;
  bool isView = false;
  for (const IValue& input : inputs) {
    forEachLeaf(input, [&](const IValue& leaf) {
      const Variable* operand = tensorIn(leaf);
      if (operand == nullptr) return;
      const bool isViewed = tensor.is_alias_of(operand->model.toTensor());
      result.hasUncertainStrides |= operand->hasUncertainStrides && (hasOrder || isViewed);
      result.mayRequireGrad |= operand->mayRequireGrad && isViewed;
      if (isViewed && !std::exchange(isView, true)) result.base = leaf;
    });
  }
  if (!isView && tensor.numel() > options_.maxElements)
    throw Refusal(c10::str("a tensor of ", tensor.numel(), " elements is large enough for ATen"));
  return Residue::declare(value, std::move(result));
}

Stack Evaluator::apply(Node* node, const Stack& given) {
  requireTypable(node, given);
  if (node->outputs().empty()) return {};
  const Stack models = probe(node, given);
  if (!writtenBy(node).empty()) {
    if (bounds_) bounds_->noteWrite(node, given);
    applyWrite(node, detachOperands(node, given));
    return {given[0]};
  }
  // An operator that gives its very operand leaves that its history.
  const bool givesOperand = models[0].isTensor() && !given.empty() && models[0].isSameIdentity(modelOf(given[0]));
  const Stack inputs = givesOperand ? given : detachOperands(node, given);
  differentiates_ |= node->kind() == cf::watch;
  if (node->kind() == cf::custom_backward && isFor(Reader::Kernel) && differentiates_) attachBackward(node, inputs);
  const std::string_view name = pureName(node);
  if (isFor(Reader::Kernel) && isArithmetic(node)) {
    node->destroy();
    return applyNumberRule(name, inputs, models);
  }
  if (torch::jit::Function* function = isFor(Reader::Kernel) ? operatorOf(node).decomposition() : nullptr) {
    node->destroy();
    return decompose(*function, inputs, models);
  }
  // Saved code would forget the type of a Scalar.
  if (has(node, kReadsData) && node->output(0)->type()->kind() == c10::TypeKind::NumberType) {
    node->destroy();
    return {readAs(models[0], inputs[0])};
  }
  const Variable* self = inputs.empty() ? nullptr : tensorIn(inputs[0]);
  if (self != nullptr && has(node, kSplits)) return {applySplit(node, inputs, models[0])};
  if (self != nullptr && models.size() == 1 && models[0].isTensor() && !isFor(Reader::PyTorch) &&
      (has(node, kMaybeView) || models[0].toTensor().is_alias_of(self->model.toTensor()))) {
    return {applyView(node, inputs, models[0].toTensor())};
  }
  return c10::fmap(node->outputs(),
                   [&](Value* output) { return declareResult(output, models[output->offset()], inputs); });
}

Stack Evaluator::decompose(torch::jit::Function& function, const Stack& inputs, const Stack& models) {
  Stack results = evaluateFunction(function, inputs);
  if (models.size() > 1) results = childrenOf(results[0]);
  for (size_t i = 0; i < models.size(); ++i) {
    if (!haveOneType(results.at(i), models[i])) throw Refusal("kernels do not have this form of it");
    if (tensorIn(results[i]) == nullptr || hasStridesOf(*tensorIn(results[i]), models[i].toTensor())) continue;
    Variable relaid = *tensorIn(results[i]);
    relaid.hasUncertainStrides = true;
    results[i] = box(std::move(relaid));
  }
  return results;
}

Stack Evaluator::applyNumberRule(std::string_view name, const Stack& inputs, const Stack& models) {
  const std::optional<NumberRule> rule = numberRuleOf(name);
  if (!rule) refuseUnknownNumber("an operand");
  const Stack tensors = c10::fmap(inputs, [&](const IValue& number) {
    const Variable* variable = unbox<Variable>(number);
    const IValue tensor =
        variable != nullptr && !variable->base.isNone() ? variable->base : call(prim::NumToTensor, {number});
    return rule->takesDoubles ? call(aten::to, {tensor, at::kDouble}) : tensor;
  });
  Stack results;
  if (rule->function == nullptr) {
    results = {call(rule->tensorOperator, tensors)};
  } else {
    Stack arguments = tensors;
    arguments.resize(rule->function->num_inputs());  // Its defaults are None.
    results = evaluateFunction(*rule->function, arguments);
    if (models.size() > 1) results = childrenOf(results[0]);
  }
  for (size_t i = 0; i < models.size(); ++i) {
    const IValue tensor = call(aten::to, {results[i], models[i].toScalar().type()});
    results[i] = readAs(models[i], tensor);
    unbox<Variable>(results[i])->base = tensor;
  }
  return results;
}

}  // namespace cfopt

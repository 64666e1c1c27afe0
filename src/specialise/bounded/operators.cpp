// A call of an operator that takes or gives a bounded tensor.
#include <c10/util/ScopeExit.h>

#include "analysis/effects.h"
#include "operators/bounded/rules.h"
#include "operators/operators.h"
#include "specialise/evaluator.h"

namespace cfopt {
namespace {

bool isMaskOperand(const IValue& index) {
  const Variable* tensor = heldBy(index);
  const auto dtype = tensor != nullptr ? tensor->model.toTensor().scalar_type() : at::kLong;
  return dtype == at::kBool || dtype == at::kByte;
}

bool fits(const IValue& value, const TypePtr& type) {
  using enum c10::TypeKind;
  if (type->kind() == OptionalType) return value.isNone() || fits(value, type->containedType(0));
  if (type->kind() == ListType) {
    return value.isList() && std::ranges::all_of(value.toListRef(), [&](const IValue& item) {
             return fits(item, type->containedType(0));
           });
  }
  if (heldBy(value) != nullptr || isBranch(value)) return heldBy(value) != nullptr && type->kind() == TensorType;
  return type->kind() == NumberType ? isNumber(modelOf(value)) : modelOf(value).type()->isSubtypeOf(*type);
}

torch::jit::Function* ruleFor(const Node* node, const Stack& inputs) {
  for (torch::jit::Function* rule : boundedRulesOf(pureName(node))) {
    if (std::ranges::equal(inputs, rule->getSchema().arguments(), fits, {}, &c10::Argument::type)) return rule;
  }
  return nullptr;
}

bool isWholeSlice(const Node* node, const Stack& inputs) {
  return node->kind() == aten::slice && (inputs[2].isNone() || isSameLeaf(inputs[2], 0)) &&
         (inputs[3].isNone() || isSameLeaf(inputs[3], INT64_MAX)) && isSameLeaf(inputs[4], 1);
}

bool givesView(const Node* node) {
  const auto& returns = node->schema().returns();
  return has(node, kMaybeView) || (!returns.empty() && returns[0].alias_info() != nullptr);
}

bool isWrittenThrough(const Value* view) {
  return std::ranges::any_of(view->uses(), [](const torch::jit::Use& use) {
    if (use.offset > 0 || use.user->maybeSchema() == nullptr) return false;
    return !writtenBy(use.user).empty() || (givesView(use.user) && isWrittenThrough(use.user->outputs()[0]));
  });
}

IValue operandNamed(const Node* node, const Stack& inputs, std::string_view name) {
  const auto position = node->schema().argumentIndexWithName(name);
  return position ? inputs[*position] : IValue();
}

}  // namespace

IValue Bounds::run(torch::jit::Function& script, const Stack& arguments) {
  const auto restore = c10::make_scope_exit([&, was = std::exchange(isInRule_, true)] { isInRule_ = was; });
  return evaluator_.evaluateFunction(script, arguments)[0];
}

IValue Bounds::run(const std::string& script, const Stack& arguments) {
  return run(*findBoundedScript(script), arguments);
}

bool Bounds::needsBounds(const Node* node, const Stack& inputs) const {
  if (std::ranges::any_of(inputs, holdsBounded)) return true;
  if (node->maybeSchema() == nullptr || node->outputs().empty()) return false;
  const auto isSizes = [](const IValue& input) { return input.isList() && anyLeaf(input, isUnknownNumber); };
  if (isPythonNumber(node->outputs()[0])) return std::ranges::any_of(inputs, isSizes);
  const std::string_view name = pureName(node);
  if (name == "index" || name == "index_put") {
    const Stack indices = childrenOf(inputs[1]);
    const bool fillsOneMask = name == "index_put" && std::ranges::count_if(indices, tensorIn) == 1 &&
                              modelOf(inputs[2]).toTensor().numel() == 1 && !inputs[3].toBool();
    return std::ranges::any_of(indices, isMaskOperand) && !fillsOneMask;
  }
  if (name == "slice") return anyLeaf(inputs[2], isUnknownNumber) || anyLeaf(inputs[3], isUnknownNumber);
  if (name == "narrow" && isUnknownNumber(inputs[2]) && evaluator_.isFor(Reader::PyTorch)) return true;
  if (hasOnlyBoundedForm(name) || !sizingOperands(node).empty()) return true;
  const auto& formals = node->schema().arguments();
  for (size_t i = 0; i < std::min(inputs.size(), formals.size()); ++i) {
    if (anyLeaf(inputs[i], isUnknownNumber) && !takesAnyNumber(node, formals[i])) return true;
  }
  return false;
}

std::optional<Stack> Bounds::tryEvaluating(const Node* node, const Stack& inputs) {
  if (auto results = tryPrimitive(node, inputs)) return results;
  if (const auto form = linearFormAfter(node, inputs)) {
    if (form->size() == form->count(nullptr)) return Stack{form->empty() ? 0 : form->at(nullptr)};
    const auto same = std::ranges::find(inputs, *form, linearFormOf);
    if (same != inputs.end()) return Stack{*same};
  }
  const auto isItems = [](const IValue& input) { return Items::inList(input).has_value(); };
  if (std::ranges::any_of(inputs, isItems)) return evaluateOnRows(node, inputs);
  const bool isOnContainer = !node->inputs().empty() && !isTensor(node->input(0)) && !node->outputs().empty() &&
                             (isContainerOperator(node) || node->kind().is_prim() || node->maybeSchema() == nullptr) &&
                             heldBy(inputs[0]) == nullptr && !isNumber(modelOf(inputs[0]));
  if (isOnContainer || !needsBounds(node, inputs)) return std::nullopt;
  if (std::ranges::none_of(inputs, holdsBounded) && ruleFor(node, inputs) == nullptr &&
      (paddedUseOf(pureName(node)) == nullptr || isPythonNumber(node->outputs()[0]))) {
    return std::nullopt;
  }
  isUsed_ = true;
  for (const IValue& leaf : leavesOf(inputs)) evaluator_.requireUsable(leaf);
  const bool isQuery =
      node->kind() == prim::isinstance || (has(node, kReadsMetadata | kReadsMode) && writtenBy(node).empty());
  if (isQuery) return evaluateQuery(node, inputs);
  Stack results = evaluateOperator(node, inputs);
  // As a tensor, a slice of fixed size can be merged, carried and returned like any other.
  if (!results.empty() && Window::in(results[0]) && std::ranges::all_of(sizesOf(results[0]), &IValue::isInt) &&
      writtenBy(node).empty() && !isWrittenThrough(node->output())) {
    results[0] = fetched(results[0]);
  }
  return results;
}

void Bounds::noteResults(const Node* node, const Stack& inputs, const Stack& results) {
  if (const auto positions = results.size() == 2 ? positionsAfter(node, inputs) : std::nullopt) {
    if (auto* result = const_cast<Variable*>(heldBy(results[1]))) result->interval = *positions;
  }
  const bool isBounded = !results.empty() && Bounded::in(results[0]);
  auto* result = results.empty() ? nullptr : unbox<Variable>(isBounded ? Bounded::in(results[0])->padded : results[0]);
  const auto isOperand = [&](const IValue& leaf) { return unbox<Variable>(leaf) == result; };
  if (result == nullptr || isControlFlow(node) || std::ranges::any_of(leavesOf(inputs), isOperand)) return;
  const Interval interval = intervalAfter(node, inputs);
  // What a rule has found out takes the padding in too.
  result->interval = isBounded && std::isfinite(interval.high) ? interval : interval & result->interval;
  if (auto form = linearFormAfter(node, inputs)) result->form = std::move(form);
}

Stack Bounds::evaluateQuery(const Node* node, const Stack& inputs) {
  const std::string_view name = pureName(node);
  if (name == "is_same_size") throw Refusal("it compares sizes that follow the data");
  const Stack sizes = sizesOf(inputs[0]);
  if (name == "numel" || name == "sym_numel") return {run("product", {listOf(c10::IntType::get(), sizes)})};
  if (name == "len") return {sizes.at(0)};
  if (name == "size" || name == "sym_size" || name == "shape") {
    if (inputs.size() == 1) return {listOf(c10::IntType::get(), sizes)};
    return {sizes[c10::maybe_wrap_dim(inputs[1].toInt(), std::ssize(sizes))]};
  }
  return evaluator_.evaluateNode(node, c10::fmap(inputs, [](const IValue& input) {
                                   return isBoundedTensor(input) ? box(*heldBy(input)) : input;
                                 }));
}

Stack Bounds::evaluateOperator(const Node* node, const Stack& inputs) {
  if (node->maybeSchema() == nullptr || effectOf(node) >= Effect::Random || argumentNamed(node, "out") != nullptr ||
      (has(node, kChangesLayout) && !writtenBy(node).empty())) {
    if (pureName(node) != "dropout") throw Refusal("it cannot take a size that follows the data");
  }
  if (isWholeSlice(node, inputs)) return {inputs[0]};
  if (node->kind() == aten::copy_ && heldBy(inputs[1]) != nullptr) {
    store(inputs[0], inputs[1]);
    return {inputs[0]};
  }
  if (auto view = tryViewOfWindow(node, inputs)) return {std::move(*view)};
  const bool isSelection = isInRule_ && node->kind() == aten::nonzero;
  for (const auto& [mask, positions] : selections_) {
    if (isSelection && mask.isSameIdentity(inputs[0])) return {positions};
  }
  const auto fetch = [&](const IValue& input) {
    return mapBounded(input, [&](const IValue& x) { return fetched(x); });
  };
  Stack results = evaluatePure(node, c10::fmap(inputs, fetch));
  if (isSelection) selections_.emplace_back(inputs[0], results[0]);
  if (writtenBy(node).empty()) {
    if (!givesView(node) || heldBy(inputs[0]) == nullptr) return results;
    return c10::fmap(results, [&](const IValue& view) { return markIfCopied(node, inputs[0], view); });
  }
  const auto dtypeOf = [](const IValue& tensor) { return heldBy(tensor)->model.toTensor().scalar_type(); };
  if (!c10::canCast(dtypeOf(results[0]), dtypeOf(inputs[0])))
    throw Refusal("its result does not fit the dtype that it writes");
  store(inputs[0], results[0]);
  return {inputs[0]};
}

Stack Bounds::evaluatePure(const Node* node, const Stack& inputs) {
  const auto unpacked = [&](const IValue& result) {
    return node->outputs().size() > 1 ? childrenOf(result) : Stack{result};
  };
  if (torch::jit::Function* rule = ruleFor(node, inputs)) return unpacked(run(*rule, inputs));
  const PaddedUse* use = paddedUseOf(pureName(node));
  const bool isPairwise = use != nullptr && use->needsElements && argumentNamed(node, "other") != nullptr;
  if (isPairwise || (use == nullptr && has(node, kElementwise))) return evaluateElementwise(node, inputs);
  if (use != nullptr) return evaluatePadded(node, inputs, *use);
  if (torch::jit::Function* decomposition = operatorOf(node).decomposition())
    return unpacked(run(*decomposition, inputs));
  throw Refusal(
      c10::str("`", pureName(node),
               "` cannot take a size that follows the data; keep the full size, and mask the inputs with torch.where"));
}

Stack Bounds::evaluateElementwise(const Node* node, Stack inputs) {
  Stack operands = inputs;
  std::erase_if(operands, [](const IValue& input) { return heldBy(input) == nullptr; });
  const bool mayDifferentiate = evaluator_.differentiates_ || evaluator_.isFor(Reader::PyTorch);
  const bool cutsGradients = mayDifferentiate && !has(node, kLinear | kNoGradient);
  const bool divides = operatorOf(node).guard.kind == Guard::Divisor;
  const Stack prepared =
      childrenOf(run("elementwise_operands", {listOf(c10::TensorType::get(), operands), cutsGradients, divides}));
  for (size_t next = 0; IValue& input : inputs) {
    if (heldBy(input) != nullptr) input = prepared[0].toListRef()[next++];
  }
  return {withSizes(applyPure(node, inputs)[0], childrenOf(prepared[1]))};
}

Stack Bounds::evaluatePadded(const Node* node, Stack inputs, const PaddedUse& use) {
  Stack sizes;
  if (use.kind == PaddedUse::Makes) {
    IValue& wanted = inputs.at(node->schema().argumentIndexWithName("size").value_or(inputs.size()));
    sizes = childrenOf(wanted);
    wanted = run("bounds_for", {wanted});
  } else {
    sizes = sizesOf(inputs[0]);
  }
  if (use.kind == PaddedUse::Reads) return applyPure(node, {run("only_element", {inputs[0]})});
  if (use.kind == PaddedUse::Reduces) {
    Stack dims = leavesOf(operandNamed(node, inputs, "dim"));
    if (dims.empty() || dims[0].isNone()) dims = childrenOf(run("dims_of", {inputs[0], IValue()}));
    if (use.needsElements) run("require_elements", {inputs[0], listOf(c10::IntType::get(), dims)});
    if (pureName(node).starts_with("arg") && dims.size() > 1) inputs[0] = run("on_ravel", {inputs[0]});
    const IValue reduced = isSameLeaf(operandNamed(node, inputs, "keepdim"), true) ? IValue(1) : IValue();
    for (const IValue& dim : dims) sizes[c10::maybe_wrap_dim(dim.toInt(), std::ssize(sizes))] = reduced;
    std::erase_if(sizes, [](const IValue& size) { return size.isNone(); });
  }
  if (use.fill >= PaddedUse::Lowest) {
    inputs[0] = run("filled_with_extreme", {inputs[0], use.fill == PaddedUse::Highest});
  } else if (use.fill != PaddedUse::Anything) {
    inputs[0] = run("filled", {inputs[0], use.fill == PaddedUse::One ? 1 : 0});
  }
  for (IValue& input : inputs) input = padded(input);
  return c10::fmap(applyPure(node, inputs), [&](const IValue& result) { return withSizes(result, sizes); });
}

Stack Bounds::applyPure(const Node* node, const Stack& inputs) {
  Node* made = evaluator_.keep(node, inputs);
  if (!writtenBy(node).empty()) {
    Node* writing = std::exchange(made, evaluator_.residue_.append(pureFormOf(node->kind()), made->inputs(), 1));
    writing->destroy();
  }
  return evaluator_.apply(made, inputs);
}

void Bounds::store(const IValue& target, const IValue& source) {
  const auto window = Window::in(target);
  if (!window) return void(run("store", {target, source}));
  run("store_in_window", {window->base, window->dim, window->start, window->length, window->bound, source});
}

std::optional<IValue> Bounds::tryViewOfWindow(const Node* node, Stack inputs) {
  const bool isSlice = node->kind() == aten::slice || node->kind() == aten::narrow;
  auto window = isSlice || node->kind() == aten::select ? Window::in(inputs[0]) : std::nullopt;
  if (!window || ruleFor(node, inputs) == nullptr || !inputs[1].isInt()) return std::nullopt;
  if (isSlice) return markIfCopied(node, inputs[0], evaluatePure(node, inputs)[0]);
  const int64_t dim = c10::maybe_wrap_dim(inputs[1].toInt(), std::ssize(sizesOf(inputs[0])));
  if (dim == window->dim) return run("row_of_window", {window->base, dim, window->start, window->length, inputs[2]});
  inputs[0] = window->base;
  window->base = evaluator_.evaluateNode(node, inputs)[0];
  window->dim -= dim < window->dim ? 1 : 0;
  return window->pack();
}

IValue Bounds::markIfCopied(const Node* node, const IValue& viewed, const IValue& view) {
  if (view.isList()) {
    const auto mark = [&](const IValue& piece) { return markIfCopied(node, viewed, piece); };
    return listOf(view.toList().elementType(), c10::fmap(childrenOf(view), mark));
  }
  const at::Tensor& source = heldBy(viewed)->model.toTensor();
  const at::Tensor& model = heldBy(view)->model.toTensor();
  const Stack sizes = sizesOf(viewed);
  // Where an inner size varies, the padded tensor's strides do not tell whether eager mode would copy.
  const bool hasOtherStrides = has(node, kMaybeView) && pureName(node) != "to" &&
                               std::ranges::any_of(sizes | std::views::drop(1), &IValue::isCapsule);
  const bool isFaithful = model.dtype() != source.dtype() || (model.is_alias_of(source) && !hasOtherStrides);
  return isFaithful ? view : standingFor(view, {viewed});
}

void Bounds::noteWrite(const Node* node, const Stack& inputs) {
  // Any other write may go further on each trip of a loop.
  const bool fills = (pureName(node) == "fill" || pureName(node) == "masked_fill") && isNumber(inputs.back());
  for (auto* written = unbox<Variable>(inputs[0]); written != nullptr; written = unbox<Variable>(written->base))
    written->interval = fills ? written->interval | intervalOf(inputs.back()) : Interval();
  selections_.clear();
}

}  // namespace cfopt

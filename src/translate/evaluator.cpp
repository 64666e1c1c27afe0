#include "translate/evaluator.h"

#include <c10/util/ScopeExit.h>

#include <unordered_set>

#include "translate/operator_table.h"

namespace cfopt::translate {
namespace {

/// These bound the time that translating and compiling take.
constexpr int64_t kMaxSteps = 200'000;
constexpr size_t kMaxKernelValues = 60'000;
constexpr size_t kMaxChosenElements = 64;

class SymbolSet {
 public:
  explicit SymbolSet(std::string_view names) {
    for (const Symbol kind : symbolsIn(names)) kinds_.insert(kind);
  }
  bool has(const Node* node) const { return kinds_.contains(node->kind()); }

 private:
  std::unordered_set<Symbol> kinds_;
};

/// They pass values along without looking at them.
const SymbolSet kPlumbing(
    "prim::Constant prim::Uninitialized prim::If prim::Loop prim::RaiseException prim::unchecked_cast "
    "prim::TupleConstruct prim::ListConstruct prim::DictConstruct prim::TupleUnpack prim::ListUnpack prim::TupleSlice "
    "prim::isinstance __is__ __isnot__ _unwrap_optional prim::unchecked_unwrap_optional");
/// On a container, they work whatever its elements are.
const SymbolSet kContainerOperators(
    "prim::TupleIndex __getitem__ select _set_item len append extend insert pop clear reverse Delete add add_ mul "
    "slice list copy keys values items get");
/// A stand-in gives the true answer.
const SymbolSet kMetadataOperators(
    "size sym_size dim len numel sym_numel element_size is_floating_point is_complex is_signed is_same_size "
    "result_type prim::shape prim::dtype prim::device prim::layout prim::is_cpu prim::is_cuda prim::is_sparse "
    "prim::is_quantized prim::is_nested prim::is_meta prim::is_mkldnn");
const SymbolSet kGradQueries("is_grad_enabled set_grad_enabled prim::requires_grad");
/// Other operators without operands read the state of the process.
const SymbolSet kNullaryOperators("is_scripting has_torch_function dict");

bool isContainerOperator(const Node* node) {
  using enum c10::TypeKind;
  if (!kContainerOperators.has(node)) return false;
  const c10::TypeKind kind = node->input(0)->type()->kind();
  return kind == ListType || kind == TupleType || kind == DictType;
}

bool changesContainer(const Node* node) {
  const auto& arguments = node->schema().arguments();
  return !arguments.empty() && arguments[0].alias_info() != nullptr && arguments[0].alias_info()->isWrite();
}

bool mentionsTensor(const TypePtr& type) {
  return type->kind() == c10::TypeKind::TensorType || std::ranges::any_of(type->containedTypes(), mentionsTensor);
}

/// Whether running the node now, on known operands, is as good as running it on each call.
bool isFoldable(const Node* node) {
  if (node->maybeOperator() == nullptr || node->hasSideEffects() || node->isNondeterministic()) return false;
  if (!node->kind().is_aten() && !node->kind().is_prim()) return false;
  if (kNullaryOperators.has(node)) return true;
  const auto isTensorValue = [](const Value* value) { return mentionsTensor(value->type()); };
  return !node->inputs().empty() && (!node->outputs().empty() || changesContainer(node)) &&
         std::ranges::none_of(node->inputs(), isTensorValue) && std::ranges::none_of(node->outputs(), isTensorValue);
}

bool isKnown(const IValue& value) {
  return !anyLeaf(value, [](const IValue& leaf) { return leaf.isCapsule() || leaf.isTensor() || leaf.isObject(); });
}

IValue constructContainer(const Node* node, Stack elements) {
  const TypePtr type = node->output()->type();
  if (const auto tuple = type->cast<c10::TupleType>()) {
    return tuple->schema() ? c10::ivalue::Tuple::createNamed(std::move(elements), tuple)
                           : c10::ivalue::Tuple::create(std::move(elements));
  }
  if (type->kind() == c10::TypeKind::ListType) {
    IValue list = c10::impl::GenericList(type->containedType(0));
    Lists::assign(list, elements);
    return list;
  }
  c10::impl::GenericDict dict(type->containedType(0), type->containedType(1));
  for (size_t i = 0; i < elements.size(); i += 2) {
    if (!isKnown(elements[i])) refuseUnknownNumber("a key");
    dict.insert_or_assign(elements[i], elements[i + 1]);
  }
  return dict;
}

bool isInstance(const Node* node, const IValue& value) {
  const TypePtr type = mapLeaves(value, [](const IValue& leaf) { return placeholderFor(leaf, 1); }).type();
  return std::ranges::any_of(node->tys(attr::types), [&](const TypePtr& wanted) { return type->isSubtypeOf(*wanted); });
}

bool areIdentical(const IValue& a, const IValue& b) {
  if (a.isNone() || b.isNone()) return a.isNone() && b.isNone();
  if (!a.isBool() || !b.isBool()) throw Refusal("kernels only know whether a value is None");
  return a.toBool() == b.toBool();
}

/// The `raise`, if the block does nothing else.
const Node* soleStatementOf(const Block* block, const Node* raise) {
  // One that normalising put in the place of a failing operator gives another class of error than that operator.
  const std::string source = raise->sourceRange().text().str();
  if (!source.starts_with("raise") && !source.starts_with("assert") &&
      source.find("RaiseException") == std::string::npos)
    return nullptr;
  const auto isConstant = [](const Value* value) { return value->node()->kind() == prim::Constant; };
  for (const Node* node : block->nodes()) {
    if (node == raise) break;
    if (node->kind() != prim::Constant && node->kind() != prim::Uninitialized) return nullptr;
  }
  return std::ranges::all_of(raise->inputs(), isConstant) ? raise : nullptr;
}

void requireUsableLeaf(const IValue& value) {
  if (const Refusal* refusal = unbox<Refusal>(value)) throw *refusal;
  if (unbox<Absent>(value) != nullptr) throw Raises();  // No sample gets here.
}

}  // namespace

void requireUsable(const IValue& value) {
  forEachLeaf(value, requireUsableLeaf);
}

bool Evaluator::knows(const Node* node) {
  return kPlumbing.has(node) || (kGradQueries.has(node) && node->hasUses()) || isContainerOperator(node) ||
         kMetadataOperators.has(node) || isFoldable(node) || findTensorOperator(node->kind()) != nullptr ||
         fixedWarning(node);
}

std::optional<std::string> Evaluator::fixedWarning(const Node* node) {
  return node->kind() == aten::warn ? torch::jit::constant_as<std::string>(node->input(0)) : std::nullopt;
}

const Node* Evaluator::raiseIn(const Block* block) {
  for (const Node* node : block->nodes()) {
    if (node->kind() == prim::RaiseException) return node;
  }
  return nullptr;
}

Stack Evaluator::evaluate(const Block* block, const Stack& parameters) {
  // The interpreter runs such a path to word the error, so it may hold anything.
  if (const Node* raise = raiseIn(block)) throw Raises(soleStatementOf(block, raise));
  const bool wasGradEnabled = code_.isGradEnabled();
  const auto restoreMode = c10::make_scope_exit([&] { code_.isGradEnabled() = wasGradEnabled; });
  for (size_t i = 0; i < parameters.size(); ++i) values_[block->inputs()[i]] = parameters[i];
  const auto valuesOf = [&](c10::ArrayRef<const Value*> names) {
    return c10::fmap(names, [&](const Value* name) { return values_.at(name); });
  };
  for (const Node* node : block->nodes()) {
    try {
      if (++steps_ > kMaxSteps || code_.builder().valueCount() > kMaxKernelValues) {
        throw Refusal("the code up to here is too long for one kernel");
      }
      Stack outputs = evaluateNode(node, valuesOf(node->inputs()));
      for (size_t i = 0; i < node->outputs().size(); ++i) values_[node->output(i)] = std::move(outputs.at(i));
    } catch (Refusal& refusal) {
      if (refusal.node == nullptr) refusal.node = node;
      throw;
    } catch (const c10::Error& error) {
      throw Refusal(c10::str("kernels do not have this form of it (", error.what_without_backtrace(), ")"),
                    Refusal::Cure::None, node);
    } catch (const std::out_of_range&) {
      throw Refusal("kernels do not have this form of it", Refusal::Cure::None, node);
    }
  }
  if (code_.isGradEnabled() != wasGradEnabled) throw Refusal("it leaves the grad mode changed");
  return valuesOf(block->outputs());
}

Stack Evaluator::evaluateNode(const Node* node, Stack inputs) {
  const Symbol kind = node->kind();
  if (kind == prim::Uninitialized) return {box(Absent())};
  if (kind == prim::unchecked_cast || kind == prim::unchecked_unwrap_optional) return inputs;
  if (kind == prim::Constant) {
    const IValue constant = torch::jit::toIValue(node->output()).value_or(IValue());
    if (!isKnown(constant)) throw Refusal("kernels cannot hold this constant");
    if (!constant.isList()) return {constant};
    const IValue copy = constant.deepcopy();
    lists_.noteCreated(copy);
    return {copy};
  }
  if (kind == prim::TupleConstruct || kind == prim::ListConstruct || kind == prim::DictConstruct) {
    const IValue container = constructContainer(node, std::move(inputs));
    if (kind != prim::TupleConstruct) lists_.noteCreated(container);
    return {container};
  }

  code_.setNode(node);
  if (const auto text = fixedWarning(node)) {
    if (warnings_.contains(*text)) warnings_.at(*text).store({}, code_.index(1));
    return {};
  }
  if (kind == prim::Loop) {
    requireUsable(inputs[0]);
    return evaluateLoop({node, inputs[0], 0, inputs[1], {inputs.begin() + 2, inputs.end()}});
  }
  std::ranges::for_each(inputs, requireUsableLeaf);
  if (kind == prim::If) return evaluateIf(node, inputs[0]);
  if (kind == aten::__is__ || kind == aten::__isnot__)
    return {areIdentical(inputs[0], inputs[1]) == (kind == aten::__is__)};
  if (kind == aten::_unwrap_optional) return inputs[0].isNone() ? throw Raises() : inputs;
  if (kind == prim::TupleUnpack || kind == prim::ListUnpack) {
    Stack elements = childrenOf(inputs[0]);
    return elements.size() == node->outputs().size() ? elements : throw Raises();
  }
  if (kind == prim::TupleSlice) {
    const Stack elements = childrenOf(inputs[0]);
    return {constructContainer(node, {elements.begin() + node->i(attr::beg), elements.begin() + node->i(attr::end)})};
  }
  if (isContainerOperator(node)) return evaluateContainerOperator(node, std::move(inputs));

  std::ranges::for_each(inputs, requireUsable);
  if (kind == prim::isinstance) return {isInstance(node, inputs[0])};
  if (kGradQueries.has(node)) return evaluateGradQuery(inputs);
  if (kMetadataOperators.has(node)) {
    if (std::ranges::any_of(inputs, &IValue::isCapsule)) refuseUnknownNumber("an operand");
    return evaluateKnown(node, std::move(inputs));
  }
  const bool isOnNumbers = isFoldable(node);
  if (isOnNumbers && (std::ranges::all_of(inputs, isKnown) || kNullaryOperators.has(node))) {
    return evaluateKnown(node, std::move(inputs));
  }
  const Translator* translate = isOnNumbers ? findNumberOperator(kind) : findTensorOperator(kind);
  if (translate == nullptr && isOnNumbers) refuseUnknownNumber("an operand");
  if (translate == nullptr) throw Refusal("it has no translation to a kernel");
  Call call(code_, node, std::move(inputs));
  (*translate)(call);
  for (const IValue& result : call.probe()) {
    if (result.isList()) lists_.noteCreated(result);
  }
  return std::move(call.probe());
}

Stack Evaluator::evaluateGradQuery(const Stack& inputs) {
  if (inputs.empty()) return {code_.isGradEnabled()};
  if (inputs[0].isTensor()) {
    code_.requireNoGrad(inputs[0].toTensor());
    return {false};
  }
  if (!inputs[0].isBool()) refuseUnknownNumber("the mode");
  if (inputs[0].toBool() && !at::GradMode::is_enabled()) throw Refusal("it turns gradients on");
  code_.isGradEnabled() = inputs[0].toBool();
  return {IValue()};
}

Stack Evaluator::evaluateKnown(const Node* node, Stack inputs) {
  if (changesContainer(node)) lists_.prepareChange(inputs[0]);
  Stack outputs = runOperator(node, std::move(inputs));
  for (const IValue& output : outputs) {
    if ((output.isList() || output.isGenericDict()) && output.use_count() == 1) lists_.noteCreated(output);
  }
  return outputs;
}

Stack Evaluator::evaluateContainerOperator(const Node* node, Stack inputs) {
  const bool isLookup = node->kind() == aten::__getitem__ || node->kind() == prim::TupleIndex;
  if (isLookup && !inputs[0].isGenericDict() && inputs[1].isCapsule()) {
    return {elementAt(childrenOf(inputs[0]), code_.number(inputs[1]))};
  }
  const auto& formals = node->schema().arguments();
  for (size_t i = 1; i < inputs.size(); ++i) {
    const bool isElement = formals.at(i).type()->kind() == c10::TypeKind::VarType;
    if (!isElement && !isBranch(inputs[i]) && !isKnown(inputs[i])) refuseUnknownNumber("'" + formals[i].name() + "'");
  }
  return evaluateKnown(node, std::move(inputs));
}

IValue Evaluator::elementAt(const Stack& elements, Expr position) {
  if (elements.empty()) throw Raises();
  // The rows of one tensor, as unbind gives them.
  const auto isRow = [&](size_t i) {
    if (!elements[0].isTensor() || !elements[1].isTensor() || !elements[i].isTensor()) return false;
    const at::Tensor& first = elements[0].toTensor();
    const at::Tensor& row = elements[i].toTensor();
    const int64_t step = elements[1].toTensor().storage_offset() - first.storage_offset();
    return row.is_alias_of(first) && row.sizes() == first.sizes() && row.strides() == first.strides() &&
           row.storage_offset() == first.storage_offset() + step * static_cast<int64_t>(i);
  };
  if (elements.size() > 1 && std::ranges::all_of(std::views::iota(size_t{0}, elements.size()), isRow)) {
    const at::Tensor& first = elements[0].toTensor();
    const int64_t step = elements[1].toTensor().storage_offset() - first.storage_offset();
    const Expr row = code_.checkedIndex(position, std::ssize(elements));
    return code_.movedTo(first, code_.locate(first).offset + row * step);
  }
  const bool holdsNumbers = isNumber(placeholderFor(elements[0], 0));
  // Unrolling a loop over tensors is better than copying one of them on each trip.
  const bool isLoopOverTensors = !holdsNumbers && std::ranges::count(counters_, position.value()) > 0;
  if (elements.size() > kMaxChosenElements || isLoopOverTensors) refuseUnknownNumber("the index");

  const Expr index = code_.checkedIndex(position, std::ssize(elements));
  const std::function<Stack(int64_t, int64_t)> choose = [&](int64_t first, int64_t end) {
    const int64_t middle = (first + end) / 2;
    if (middle == first) return Stack{elements[first]};
    return branch(nullptr, index < middle, [&] { return choose(first, middle); }, [&] { return choose(middle, end); });
  };
  return choose(0, std::ssize(elements))[0];
}

}  // namespace cfopt::translate

#include "specialise/evaluator.h"

#include <c10/util/ScopeExit.h>
#include <torch/csrc/jit/api/function_impl.h>

#include "analysis/calls.h"
#include "analysis/effects.h"
#include "operators/operators.h"
#include "operators/run.h"
#include "support/errors.h"
#include "support/symbols.h"

namespace cfopt {
namespace {

/// This bounds the time that specialising takes.
constexpr int64_t kMaxSteps = 200'000;
constexpr size_t kMaxChosenElements = 64;

using Names = std::set<std::string_view>;

/// They pass values along without looking at them.
const Names kPlumbing = {"Constant",
                         "Uninitialized",
                         "If",
                         "Loop",
                         "RaiseException",
                         "unchecked_cast",
                         "TupleConstruct",
                         "ListConstruct",
                         "DictConstruct",
                         "TupleUnpack",
                         "ListUnpack",
                         "TupleSlice",
                         "isinstance",
                         "__is__",
                         "__isnot__",
                         "_unwrap_optional",
                         "unchecked_unwrap_optional"};
/// On a container, they work whatever its elements are.
const Names kContainerOperators = {"TupleIndex", "__getitem__", "select", "_set_item", "len",    "append", "extend",
                                   "insert",     "pop",         "clear",  "reverse",   "Delete", "add",    "mul",
                                   "slice",      "list",        "copy",   "keys",      "values", "items",  "get"};
/// Other operators without operands read the state of the process.
const Names kNullaryOperators = {"is_scripting", "has_torch_function", "dict"};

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
  if (kNullaryOperators.contains(pureName(node))) return true;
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
  const TypePtr type = mapLeaves(value, modelOf).type();
  return std::ranges::any_of(node->tys(attr::types), [&](const TypePtr& wanted) { return type->isSubtypeOf(*wanted); });
}

bool areIdentical(const IValue& a, const IValue& b) {
  if (a.isNone() || b.isNone()) return a.isNone() && b.isNone();
  if (!a.isBool() || !b.isBool()) throw Refusal("a typed graph only tells whether a value is None");
  return a.toBool() == b.toBool();
}

bool isQuery(const Node* node) {
  return has(node, kReadsMetadata | kReadsMode) && writtenBy(node).empty();
}

}  // namespace

bool isContainerOperator(const Node* node) {
  using enum c10::TypeKind;
  if (!kContainerOperators.contains(pureName(node)) || node->inputs().empty()) return false;
  const c10::TypeKind kind = node->input(0)->type()->kind();
  return kind == ListType || kind == TupleType || kind == DictType;
}

bool mayFitKernel(const Node* node) {
  const bool isKnownKind = kPlumbing.contains(pureName(node)) || isContainerOperator(node) || isFoldable(node) ||
                           (isQuery(node) && node->hasUses()) || operatorOf(node).fitsKernels();
  return isKnownKind && !isEndOfGradient(node) && std::ranges::all_of(node->blocks(), [](const Block* block) {
           return raiseIn(block) != nullptr || std::all_of(block->nodes().begin(), block->nodes().end(), mayFitKernel);
         });
}

void Evaluator::receive(const Variable& argument, bool isShared) {
  hasGpu_ |= argument.device.is_cuda() && argument.device.has_index();
  hasTrainableArgument_ |= argument.mayRequireGrad;
  if (isShared) sharedStorages_.insert(argument.model.toTensor().storage().unsafeGetStorageImpl());
}

void Evaluator::requireUsable(const IValue& leaf) {
  if (const Refusal* refusal = unbox<Refusal>(leaf)) throw *refusal;
  if (isBoxed<Absent>(leaf)) raise("a variable is read before it has a value");  // No sample gets here.
}

Node* Evaluator::appendRaise(const std::string& message) {
  const std::array inputs{residue_.valueOf(message), residue_.valueOf("builtins.RuntimeError")};
  return residue_.append(prim::RaiseException, inputs, 0)->i_(cf::paraphrase, 1);
}

void Evaluator::raise(const std::string& message) {
  if (raisingRefuses()) throw Refusal("kernels do not have this form of it (" + message + ")");
  appendRaise(message);
  throw Raises();
}

bool Evaluator::tryEvaluating(const Node* node) {
  const Node* before = residue_.last();
  const size_t depth = lists_.depth();
  try {
    Stack outputs = evaluateNode(node, c10::fmap(node->inputs(), [&](const Value* name) { return values_.at(name); }));
    for (size_t i = 0; i < node->outputs().size(); ++i) values_[node->output(i)] = std::move(outputs.at(i));
    return true;
  } catch (const Refusal&) {
    lists_.unwindTo(depth);
    if (bounds_) bounds_->forgetSelections();
    residue_.rollBackTo(before);
    return false;
  }
}

/// Such a path only words an error, so it may hold anything. But for PyTorch, the interpreter does that.
void Evaluator::keepRaisingBlock(const Block* block) {
  const Node* statement = raiseIn(block);
  if (raisingRefuses()) throw Refusal(*torch::jit::constant_as<std::string>(statement->input(0)));
  if (!isInFunction_) residue_.origin = statement;
  std::unordered_map<Value*, Value*> copies;
  const std::function<Value*(Value*)> copyOf = [&](Value* value) {
    if (copies.contains(value)) return copies.at(value);
    if (!isConstant(value)) return residue_.valueOf(values_.at(value), value->type());
    return residue_.block->appendNode(residue_.graph().createClone(value->node(), nullptr))->output();
  };
  const auto isCopy = [&](Value* value) { return copies.contains(value); };
  const auto isBounded = [&](Value* value) {
    return !isCopy(value) && values_.contains(value) && holdsBounded(values_.at(value));
  };
  // The interpreter cannot take what is held at a bound, so such a path is evaluated as far as it can be.
  const auto isOnBounded = [&](Node* node) { return std::ranges::any_of(capturedBy(node), isBounded); };
  const bool takesBounded =
      bounds_ && isFor(Reader::PyTorch) && std::ranges::any_of(allNodes(const_cast<Block*>(block)), isOnBounded);
  for (Node* node : const_cast<Block*>(block)->nodes()) {
    if (takesBounded && node != statement && std::ranges::none_of(capturedBy(node), isCopy) && tryEvaluating(node))
      continue;
    if (node->kind() == prim::Constant || (node->kind() == prim::Uninitialized && !isFor(Reader::PyTorch))) continue;
    if (!isFor(Reader::PyTorch) && (node != statement || !std::ranges::all_of(node->inputs(), isConstant)))
      raise("the program raises an error here");
    if (isOnBounded(node)) raise("the program raises an error here");
    Node* copy = residue_.block->appendNode(residue_.graph().createClone(node, copyOf));
    if (node == statement) return void(copy->copyMetadata(const_cast<Node*>(residue_.origin)));
    for (Value* output : node->outputs()) copies[output] = copy->output(output->offset());
  }
}

Stack Evaluator::evaluate(const Block* block, const Stack& parameters) {
  for (size_t i = 0; i < parameters.size(); ++i) values_[block->inputs()[i]] = parameters[i];
  if (raiseIn(block) != nullptr) {
    keepRaisingBlock(block);
    throw Raises();
  }
  const bool wasGradEnabled = isGradEnabled_;
  const auto restore = c10::make_scope_exit([&, origin = residue_.origin] {
    isGradEnabled_ = wasGradEnabled;
    residue_.origin = origin;
  });
  const auto valuesOf = [&](c10::ArrayRef<const Value*> names) {
    return c10::fmap(names, [&](const Value* name) { return values_.at(name); });
  };
  for (const Node* node : block->nodes()) {
    if (!isInFunction_) residue_.origin = node;
    const Node* origin = residue_.origin;
    try {
      if (++steps_ > kMaxSteps) throw Refusal("the code up to here is too long, once its loops are unrolled");
      Stack outputs = evaluateNode(node, valuesOf(node->inputs()));
      if (bounds_) Bounds::noteResults(node, valuesOf(node->inputs()), outputs);
      for (size_t i = 0; i < node->outputs().size(); ++i) values_[node->output(i)] = std::move(outputs.at(i));
    } catch (Refusal& refusal) {
      if (refusal.node == nullptr) refusal.node = origin;
      refusal.followsBounds = bounds_ && bounds_->isUsed();
      throw;
    } catch (const c10::Error& error) {
      throw Refusal("this form of it cannot be specialised (" + lastLineOf(error) + ")", origin);
    }
  }
  if (isGradEnabled_ != wasGradEnabled) throw Refusal("it leaves the grad mode changed");
  return valuesOf(block->outputs());
}

Stack Evaluator::evaluateFunction(torch::jit::Function& function, const Stack& arguments) {
  function.ensure_defined();
  const Graph& graph = *torch::jit::toGraphFunction(function).graph();
  if (graph.inputs().size() != arguments.size()) throw Refusal("kernels do not have this form of it");
  // It has values of its own, since a rule may come to call itself.
  auto callers = std::exchange(values_, {});
  const auto restore = c10::make_scope_exit([&, was = std::exchange(isInFunction_, true)] {
    isInFunction_ = was;
    values_ = std::move(callers);
  });
  return evaluate(graph.block(), arguments);
}

Node* Evaluator::keep(const Node* node, const Stack& inputs) {
  std::vector<Value*> values;
  for (const IValue& input : inputs) values.push_back(residue_.valueOf(input, node->input(values.size())->type()));
  Node* made = residue_.append(node->kind(), values, 0);
  Residue::copyMarks(node, made);
  for (const Value* output : node->outputs()) made->addOutput()->setType(output->type());
  return made;
}

Stack Evaluator::evaluateNode(const Node* node, Stack inputs) {
  const Symbol kind = node->kind();
  if (kind == prim::Uninitialized) return {box(Absent())};
  if (kind == prim::unchecked_cast || kind == prim::unchecked_unwrap_optional) return inputs;
  if (kind == prim::Constant) {
    const IValue constant = torch::jit::toIValue(node->output()).value_or(IValue());
    if (!isKnown(constant)) throw Refusal("a typed graph cannot hold this constant");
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
  if (isHelperCall(node))
    return evaluateFunction(*calleeOf(const_cast<Node*>(node)), {inputs.begin() + 1, inputs.end()});
  if (kind == prim::Loop) {
    requireUsable(inputs[0]);
    return evaluateLoop({node, inputs[0], 0, inputs[1], {inputs.begin() + 2, inputs.end()}});
  }
  for (const IValue& input : inputs) requireUsable(input);
  if (kind == prim::If) {
    const auto blocks = node->blocks();
    if (inputs[0].isBool()) return evaluate(blocks[inputs[0].toBool() ? 0 : 1]);
    return branch(node, inputs[0], [&] { return evaluate(blocks[0]); }, [&] { return evaluate(blocks[1]); });
  }
  if (kind == aten::__is__ || kind == aten::__isnot__)
    return {areIdentical(inputs[0], inputs[1]) == (kind == aten::__is__)};
  if (kind == aten::_unwrap_optional && inputs[0].isNone()) raise("Unwrapping null optional");
  if (kind == aten::_unwrap_optional) return inputs;
  if (auto results = bounds_ ? bounds_->tryEvaluating(node, inputs) : std::nullopt) return std::move(*results);
  if (kind == prim::TupleUnpack || kind == prim::ListUnpack) {
    Stack elements = childrenOf(inputs[0]);
    if (elements.size() == node->outputs().size()) return elements;
    raise(c10::str("Expected ", node->outputs().size(), " elements in a list but found ", elements.size()));
  }
  if (kind == prim::TupleSlice) {
    const Stack elements = childrenOf(inputs[0]);
    return {constructContainer(node, {elements.begin() + node->i(attr::beg), elements.begin() + node->i(attr::end)})};
  }
  if (isContainerOperator(node)) return evaluateContainerOperator(node, std::move(inputs));
  if (handlesNoGradContext(node)) return evaluateNoGradContext(node, inputs);

  for (const IValue& input : inputs) forEachLeaf(input, [&](const IValue& leaf) { requireUsable(leaf); });
  if (kind == prim::isinstance) return {isInstance(node, inputs[0])};
  if (isQuery(node)) return evaluateQuery(node, std::move(inputs));
  if (isFoldable(node) && (std::ranges::all_of(inputs, isKnown) || kNullaryOperators.contains(pureName(node))))
    return evaluateKnown(node, c10::fmap(inputs, modelOf));
  if (kind == prim::tolist) {
    const at::Tensor model = at::zeros_like(modelOf(inputs[0]).toTensor());
    return {listOfElements(inputs[0], evaluateKnown(node, {model, inputs[1], inputs[2]})[0])};
  }
  if (kind == aten::slice && (inputs[2].isCapsule() || inputs[3].isCapsule()))
    return {evaluateMovingSlice(node, inputs)};
  Stack results = apply(keep(node, inputs), inputs);
  if (results.size() == 1 && results[0].isList()) lists_.noteCreated(results[0]);
  return results;
}

Stack Evaluator::evaluateQuery(const Node* node, Stack inputs) {
  const std::string_view name = pureName(node);
  const Variable* tensor = inputs.empty() ? nullptr : tensorIn(inputs[0]);
  const bool asksForDevice =
      tensor != nullptr && (name == "device" || name == "is_cuda" || name == "is_cpu" || name == "is_meta");
  if (isFor(Reader::PyTorch) && (asksForDevice || has(node, kReadsMode))) {
    const IValue model = name == "device" ? IValue(c10::Device(at::kCPU)) : IValue(false);
    return c10::fmap(keep(node, inputs)->outputs(), [&](Value* output) {
      return output->mustBeNone() ? IValue() : Residue::declare(output, {.model = model});
    });
  }
  if (asksForDevice) {
    return {name == "device" ? IValue(tensor->device)
                             : name == "is_" + c10::DeviceTypeName(tensor->device.type(), true)};
  }
  if (std::ranges::any_of(inputs, [](const IValue& input) { return input.isCapsule() && tensorIn(input) == nullptr; }))
    refuseUnknownNumber("an operand");
  return has(node, kReadsMode) ? evaluateModeQuery(node, inputs) : evaluateKnown(node, c10::fmap(inputs, modelOf));
}

Stack Evaluator::evaluateKnown(const Node* node, Stack inputs) {
  if (changesContainer(node)) lists_.prepareChange(inputs[0]);
  Stack outputs;
  try {
    outputs = runOperator(node, std::move(inputs));
  } catch (const std::exception& error) {
    raise(lastLineOf(error));
  }
  for (const IValue& output : outputs) {
    if ((output.isList() || output.isGenericDict()) && output.use_count() == 1) lists_.noteCreated(output);
  }
  return outputs;
}

Stack Evaluator::evaluateContainerOperator(const Node* node, Stack inputs) {
  const bool isLookup = node->kind() == aten::__getitem__ || node->kind() == prim::TupleIndex;
  if (isLookup && !inputs[0].isGenericDict() && inputs[1].isCapsule()) {
    return {elementAt(childrenOf(inputs[0]), inputs[1])};
  }
  const auto& formals = node->schema().arguments();
  for (size_t i = 1; i < inputs.size(); ++i) {
    const bool isElement = formals.at(i).type()->kind() == c10::TypeKind::VarType;
    if (!isElement && !isBranch(inputs[i]) && !isKnown(inputs[i])) refuseUnknownNumber("'" + formals[i].name() + "'");
  }
  return evaluateKnown(node, std::move(inputs));
}

IValue Evaluator::elementAt(const Stack& elements, const IValue& position) {
  const auto count = std::ssize(elements);
  const Variable* first = count > 0 ? tensorIn(elements[0]) : nullptr;
  const auto isRow = [&](int64_t i) {
    const Variable* tensor = tensorIn(elements[i]);
    return tensor != nullptr && tensor->row && tensor->base.isSameIdentity(first->base) &&
           tensor->row == std::pair(first->row->first, i);
  };
  if (first != nullptr && first->row && modelOf(first->base).toTensor().size(first->row->first) == count &&
      std::ranges::all_of(std::views::iota(int64_t{0}, count), isRow)) {
    return keepingHistory([&] { return call(aten::select, {first->base, first->row->first, position}); });
  }

  // Unrolling a loop over tensors is better than copying one of them on each trip.
  const auto isPosition = [&](const IValue& counter) { return counter.isSameIdentity(position); };
  const bool isLoopOverTensors =
      count > 0 && !isNumber(modelOf(elements[0])) && std::ranges::any_of(counters_, isPosition);
  if (elements.size() > kMaxChosenElements || isLoopOverTensors) refuseUnknownNumber("the index");
  if (count == 0) raise("list index out of range");
  const IValue isOutside = call(aten::__or__, {call(aten::lt, {position, -count}), call(aten::ge, {position, count})});
  branch(nullptr, isOutside, [&]() -> Stack { raise("list index out of range"); }, [] { return Stack(); });
  const IValue index = call(aten::remainder, {position, count});
  const std::function<Stack(int64_t, int64_t)> choose = [&](int64_t begin, int64_t end) {
    const int64_t middle = (begin + end) / 2;
    if (middle == begin) return Stack{elements[begin]};
    return branch(
        nullptr, call(aten::lt, {index, middle}), [&] { return choose(begin, middle); },
        [&] { return choose(middle, end); });
  };
  return choose(0, count)[0];
}

}  // namespace cfopt

#include "passes/support/emitter.h"

#include <torch/csrc/jit/api/function_impl.h>
#include <torch/csrc/jit/frontend/schema_matching.h>

#include "passes/helpers/helpers.h"
#include "support/location.h"

namespace cfopt {

Emitter::Emitter(Node* successor, const Node* origin)
    : successor_(successor), range_(origin->sourceRange()), callStack_(origin->callstack()) {}

void Emitter::stamp(Node* node) const {
  node->setSourceRange(range_);
  if (callStack_) node->setCallStack(*callStack_);
  for (Block* block : node->blocks()) {
    for (Node* inner : block->nodes()) stamp(inner);
  }
}

template <class Build>
auto Emitter::emit(Build build) const {
  Node* previous = successor_->prev();
  const WithInsertPoint place(successor_);
  auto result = build();
  for (Node* node = previous->next(); node != successor_; node = node->next()) stamp(node);
  return result;
}

Node* Emitter::insert(Node* node) const {
  return emit([&] { return graph().insertNode(node); });
}

Value* Emitter::op(Symbol kind, const std::vector<Argument>& arguments, const std::vector<Argument>& keywords) const {
  return emit([&] { return graph().insert(kind, arguments, keywords, range_); });
}

Value* Emitter::helper(const std::string& name, const std::vector<Argument>& arguments) const {
  const Helper callee = findHelper(name);
  Value* result = emit([&] {
    const auto match = torch::jit::matchSchema(callee.function->getSchema(), range_, graph(), arguments, {});
    return callee.isInlined ? inlined(*callee.function, match.inputs)
                            : graph().insertFunctionCall(callee.function, match);
  });
  // A call needs a line even where its origin has none, or those of the helper's own source would be shown.
  const Node* near = callee.isInlined ? nullptr : locatedNode(result->node());
  if (near != nullptr) result->node()->setSourceRange(near->sourceRange());
  return result;
}

Value* Emitter::inlined(torch::jit::Function& function, at::ArrayRef<Value*> operands) const {
  return emit([&] { return insertGraph(graph(), *toGraphFunction(function).graph(), operands)[0]; });
}

Value* Emitter::constant(const IValue& value) const {
  return emit([&] { return graph().insertConstant(value); });
}

Value* Emitter::absent(const TypePtr& type) const {
  return insert(graph().createUninitialized(type))->output();
}

Value* Emitter::list(const TypePtr& elementType, at::ArrayRef<Value*> elements) const {
  return insert(graph().createList(elementType, elements))->output();
}

std::vector<Value*> Emitter::unpack(Value* tuple) const {
  if (tuple->node()->kind() == prim::TupleConstruct) return tuple->node()->inputs().vec();
  return insert(graph().createTupleUnpack(tuple))->outputs().vec();
}

std::vector<Value*> Emitter::unpack(Value* list, size_t length) const {
  if (length == 0) return {};
  return insert(graph().createListUnpack(list, length))->outputs().vec();
}

Node* Emitter::clone(Node* node, const std::unordered_map<Value*, Value*>& replacements) const {
  const auto replaced = [&](Value* input) {
    const auto found = replacements.find(input);
    return found == replacements.end() ? input : found->second;
  };
  return graph().createClone(node, replaced)->insertBefore(successor_);
}

Node* Emitter::raise(const Argument& message, const Argument& kind) const {
  return emit([&] {
    return graph().insertNode(graph().create(prim::RaiseException, {message.value(graph()), kind.value(graph())}, 0));
  });
}

Node* Emitter::branch(Value* condition) const {
  Node* node = graph().create(prim::If, {condition}, 0);
  node->addBlock();
  node->addBlock();
  return insert(node);
}

Value* Emitter::choose(Value* condition, Value* ifTrue, Value* ifFalse, const TypePtr& type) const {
  return addResult(branch(condition), ifTrue, ifFalse, type);
}

std::pair<Value*, Value*> Emitter::unwrap(Value* optional, const TypePtr& type,
                                          const std::function<Value*(const Emitter&, const TypePtr&)>& standIn) const {
  Value* isNone = op(aten::__is__, {optional, constant(IValue())});
  Node* choice = branch(isNone);
  Node* cast = atEnd(choice->blocks()[1], choice).insert(graph().create(prim::unchecked_cast, {optional}));
  return {isNone,
          addResult(choice, standIn(atEnd(choice->blocks()[0], choice), type), cast->output()->setType(type), type)};
}

Value* addResult(Node* branch, Value* ifTrue, Value* ifFalse, const TypePtr& type) {
  branch->blocks()[0]->registerOutput(ifTrue);
  branch->blocks()[1]->registerOutput(ifFalse);
  return branch->addOutput()->setType(type);
}

size_t addCarry(Node* loop, Value* initial, const TypePtr& type) {
  Block* body = loop->blocks()[0];
  loop->addInput(initial);
  body->registerOutput(body->addInput()->setType(type));
  return loop->addOutput()->setType(type)->offset();
}

void setNext(Node* loop, size_t slot, Value* next) {
  loop->blocks()[0]->replaceOutput(slot + 1, next);
}

void eraseSlot(Node* node, size_t slot) {
  node->eraseOutput(slot);
  if (node->kind() == prim::If) {
    for (Block* side : node->blocks()) side->eraseOutput(slot);
    return;
  }
  node->removeInput(slot + 2);
  node->blocks()[0]->eraseOutput(slot + 1);
  node->blocks()[0]->eraseInput(slot + 1);
}

void moveNodes(Block* block, Node* successor) {
  while (block->nodes().begin() != block->nodes().end()) block->nodes().front()->moveBefore(successor);
}

void replaceUsesIn(Block* block, Value* value, Value* replacement) {
  for (const torch::jit::Use& use : torch::jit::use_list(value->uses())) {
    if (use.user != replacement->node() && isInside(use.user, block)) use.user->replaceInput(use.offset, replacement);
  }
}

void wrapUses(Value* value, const std::function<Value*()>& wrap) {
  const std::vector<torch::jit::Use> uses(value->uses().begin(), value->uses().end());  // `wrap` adds one.
  Value* wrapped = wrap();
  for (const torch::jit::Use& use : uses) use.user->replaceInput(use.offset, wrapped);
}

}  // namespace cfopt

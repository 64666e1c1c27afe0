// Builds nodes at one place in a graph, and gives each the source line of the node that it stands for.
#pragma once

#include <torch/csrc/jit/ir/named_value.h>

#include "support/jit.h"

namespace cfopt {

class Emitter {
 public:
  /// A Value*, or a constant.
  using Argument = torch::jit::NamedValue;

  static std::vector<Argument> inputsOf(Node* node) {
    return std::vector<Argument>(node->inputs().begin(), node->inputs().end());  // NOLINT: braces would list them.
  }

  static Emitter before(Node* node) { return {node, node}; }
  static Emitter after(Node* node) { return {node->next(), node}; }
  static Emitter atStart(Block* block, const Node* origin) { return {block->param_node()->next(), origin}; }
  static Emitter atEnd(Block* block, const Node* origin) { return {block->return_node(), origin}; }
  Emitter(Node* successor, const Node* origin);

  Graph& graph() const { return *successor_->owningGraph(); }

  /// Inserts a node that was made with graph().create...
  Node* insert(Node* node) const;
  /// The overload of `kind` that the arguments match.
  Value* op(Symbol kind, const std::vector<Argument>& arguments, const std::vector<Argument>& keywords = {}) const;
  /// One of the TorchScript functions of passes/helpers/. A tuple that it returns is unpacked by unpack().
  Value* helper(const std::string& name, const std::vector<Argument>& arguments) const;
  /// The body of a function, for operands of the very types that it takes.
  Value* inlined(torch::jit::Function& function, at::ArrayRef<Value*> operands) const;

  Value* constant(const IValue& value) const;
  Value* absent(const TypePtr& type) const;
  Value* list(const TypePtr& elementType, at::ArrayRef<Value*> elements) const;
  std::vector<Value*> unpack(Value* tuple) const;
  std::vector<Value*> unpack(Value* list, size_t length) const;
  /// A copy of `node`, with the inputs in `replacements` replaced.
  Node* clone(Node* node, const std::unordered_map<Value*, Value*>& replacements) const;
  Node* raise(const Argument& message, const Argument& kind) const;
  /// A prim::If with two empty sides and no results.
  Node* branch(Value* condition) const;
  /// A prim::If that picks one of two values.
  Value* choose(Value* condition, Value* ifTrue, Value* ifFalse, const TypePtr& type) const;
  /// Whether an Optional is None, and its value, for which `standIn` builds one if it is.
  std::pair<Value*, Value*> unwrap(Value* optional, const TypePtr& type,
                                   const std::function<Value*(const Emitter&, const TypePtr&)>& standIn) const;

 private:
  template <class Build>
  auto emit(Build build) const;
  void stamp(Node* node) const;

  Node* successor_;
  torch::jit::SourceRange range_;
  std::optional<torch::jit::InlinedCallStackPtr> callStack_;
};

/// Adds a result to a prim::If.
Value* addResult(Node* branch, Value* ifTrue, Value* ifFalse, const TypePtr& type);
/// Adds a variable to a prim::Loop that passes through unchanged, until setNext() says otherwise. Returns its slot.
size_t addCarry(Node* loop, Value* initial, const TypePtr& type);
void setNext(Node* loop, size_t slot, Value* next);
/// Removes a result of an If, or a variable of a Loop, which nothing may use.
void eraseSlot(Node* node, size_t slot);
/// Moves the nodes of `block` to just before `successor`.
void moveNodes(Block* block, Node* successor);
/// Redirects the uses of `value` inside `block`, at any depth.
void replaceUsesIn(Block* block, Value* value, Value* replacement);
/// Makes every user of `value` use what `wrap` builds from it.
void wrapUses(Value* value, const std::function<Value*()>& wrap);

}  // namespace cfopt

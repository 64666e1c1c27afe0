// The TorchScript names that the whole project uses.
#pragma once

#include <torch/csrc/jit/ir/ir.h>

#include <memory>
#include <vector>

namespace cfopt {

using c10::IValue;
using c10::Symbol;
using c10::TypePtr;
using torch::jit::Block;
using torch::jit::Graph;
using torch::jit::Node;
using torch::jit::Value;
using torch::jit::WithInsertPoint;
using GraphPtr = std::shared_ptr<Graph>;

namespace aten = c10::aten;
namespace attr = c10::attr;
namespace prim = c10::prim;

inline const Symbol kPrimData = Symbol::prim("data");
inline const Symbol kNumel = Symbol::aten("numel");  // PyTorch 2.10 has no name for it.

/// Every node below `block`, each before those inside it. A copy, so the graph may change during the walk.
std::vector<Node*> allNodes(Block* block);

/// Whether `node` lies in `block`, at any depth.
bool isInside(const Node* node, const Block* block);

/// The same two for all the blocks of `owner`. The nodes include those blocks' returns.
std::vector<Node*> innerNodes(Node* owner);
bool isWithin(const Node* node, const Node* owner);

/// The values from outside `node` that it or its blocks use, each once, in order of first use.
std::vector<Value*> capturedBy(Node* node);

/// The `raise` that ends the block on every path through it, or null.
const Node* raiseIn(const Block* block);

inline bool isConstant(const Value* value) {
  return value->node()->kind() == prim::Constant;
}

inline bool isTensorList(const Value* value) {
  const auto list = value->type()->cast<c10::ListType>();
  return list && list->getElementType()->cast<c10::TensorType>();
}

inline bool isTensor(const Value* value) {
  return value->type()->kind() == c10::TypeKind::TensorType;
}

inline bool isControlFlow(const Node* node) {
  return node->kind() == prim::If || node->kind() == prim::Loop;
}

/// The stand-in for a variable that has no value on a path, such as the result before a `return`.
inline bool isAbsent(const Value* value) {
  return value->node()->kind() == prim::Uninitialized;
}

/// The four names of one variable that a prim::Loop carries.
struct Carry {
  Value* initial;
  Value* parameter;
  Value* next;
  Value* result;
};
Carry carryOf(Node* loop, size_t slot);
/// The variable, if `value` is its parameter or its result.
std::optional<Carry> carryAt(const Value* value);
/// What an If or a Loop chooses `value` from. Nothing for any other value.
std::vector<Value*> choicesOf(const Value* value);

/// What decides the path through an If, or the number of trips of a Loop. Nothing for any other node.
std::vector<Value*> conditionsOf(const Node* node);

/// Python's int, float or bool, or a number that may be any of them.
bool isPythonNumber(const Value* value);

}  // namespace cfopt

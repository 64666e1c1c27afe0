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

/// Every node below `block`, each before those inside it. A copy, so the graph may change during the walk.
std::vector<Node*> allNodes(Block* block);

/// Whether `node` lies in `block`, at any depth.
bool isInside(const Node* node, const Block* block);

inline bool isTensor(const Value* value) {
  return value->type()->kind() == c10::TypeKind::TensorType;
}

inline bool isControlFlow(const Node* node) {
  return node->kind() == prim::If || node->kind() == prim::Loop;
}

/// Python's int, float or bool, or a number that may be any of them.
bool isPythonNumber(const Value* value);

}  // namespace cfopt

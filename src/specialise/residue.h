// The typed graph under construction: what is left of a program when all that is known now has been computed.
//
// A value of the program is an IValue. A leaf that is not known is a boxed Variable, Absent or Refusal. A boxed Refusal
// is a value that has no type, which matters only if something uses it.
#pragma once

#include "passes/support/emitter.h"
#include "specialise/bounded/estimates.h"
#include "specialise/specialise.h"

namespace cfopt {

struct Variable {
  Value* value = nullptr;
  /// A tensor's stand-in, which aliases as the tensor does; a number of the same type; or an object itself.
  IValue model;
  c10::Device device = at::kCPU;
  bool hasUncertainStrides = false;  // Those of the original's tensor may differ from the stand-in's.
  bool mayRequireGrad = false;
  /// What a view was taken of, or the 0-d tensor that a number was computed as.
  IValue base;
  /// If it is a row that unbind gave: along which dimension of `base`, and which.
  std::optional<std::pair<int64_t, int64_t>> row;
  /// Only while sizes are being bounded.
  Interval interval;
  std::optional<Linear> form;
};

/// The model of a Variable, or else the value itself.
IValue modelOf(const IValue& leaf);
/// Null unless the leaf is a tensor.
const Variable* tensorIn(const IValue& leaf);
/// The same, or the tensor that a Bounded is held in, or that a Window lies in.
const Variable* heldBy(const IValue& value);
bool isUnknownNumber(const IValue& leaf);
/// Whether two tensors, or two numbers, have one type.
bool haveOneType(const IValue& a, const IValue& b);
/// Whether `tensor` surely has the strides of `standIn` in the original program.
bool hasStridesOf(const Variable& tensor, const at::Tensor& standIn);
/// Whether a path gives no value. Lowered code says so with a marker.
bool isAbsent(const IValue& value);

/// A large weight that the samples share is its own stand-in, and must not be filled. Its views are told by their
/// storage.
inline bool isLent(const at::Tensor& tensor) {
  return tensor.is_cpu() && tensor.is_floating_point() && tensor.storage().nbytes() > size_t{1} << 16;
}

class Residue {
 public:
  explicit Residue(TypedGraph& typed);

  Graph& graph() const { return *typed_.graph; }
  TypedGraph& typed() const { return typed_; }
  /// Where nodes are added.
  Block* block;
  /// The node of the source that they stand for.
  const Node* origin = nullptr;

  Node* append(Symbol kind, c10::ArrayRef<Value*> inputs, size_t outputs);
  /// The overload that the arguments match, with its defaults.
  Node* match(Symbol kind, const Stack& arguments, const std::vector<Emitter::Argument>& keywords = {});
  /// The attributes that passes have set.
  static void copyMarks(const Node* from, Node* to);
  /// Gives `value` the variable's type.
  static IValue declare(Value* value, Variable variable);
  /// Builds containers. `type` is the one that the source has there, if any.
  Value* valueOf(const IValue& value, TypePtr type = nullptr);
  /// For a path that has no value of the type of `model`.
  Value* absentLike(const IValue& model);

  Node* last() const { return block->return_node()->prev(); }
  /// Destroys the nodes of the block that follow `node`.
  void rollBackTo(const Node* node) const;

 private:
  Node* stamp(Node* node);

  TypedGraph& typed_;
  const Node* place_ = nullptr;  // The node with a line that is nearest to the origin.
  std::map<std::pair<std::string, int64_t>, Value*> constants_;
};

}  // namespace cfopt

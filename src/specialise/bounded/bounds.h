// The part of the partial evaluator that holds a size which follows the data at its bound. All that it leaves in the
// residue has fixed sizes, so kernels, gradients and lowering need know nothing of it.
//
//   y = x[m].mean()     ->     places, n = the positions of m, padded to m.size(0); and their number
//                              y = where(arange(m.size(0)) < n, x[places], 0).sum() / n
#pragma once

#include <set>

#include "specialise/bounded/values.h"
#include "specialise/residue.h"

namespace cfopt {

class Evaluator;
struct PaddedUse;

/// What several tensors, or the rows of several lists, have in common once they are held at the same bounds.
struct Extent {
  std::vector<int64_t> bounds;
  std::vector<bool> varies;
  std::vector<bool> isFilled;  // The size is at least 1, so that `x[-1:]` has a fixed one.
  at::ScalarType dtype = at::kFloat;
  c10::Device device = at::kCPU;

  bool operator==(const Extent&) const = default;
};

class Bounds {
 public:
  explicit Bounds(Evaluator& evaluator) : evaluator_(evaluator) {}

  // operators.cpp
  /// The results, unless the node has nothing to do with sizes from data.
  std::optional<Stack> tryEvaluating(const Node* node, const Stack& inputs);
  /// Learns what it can about the values that the node has given.
  static void noteResults(const Node* node, const Stack& inputs, const Stack& results);
  void noteWrite(const Node* node, const Stack& inputs);
  /// At the border of a block, past which nothing in it can be used again.
  void forgetSelections() { selections_.clear(); }
  bool isInRule() const { return isInRule_; }
  bool isUsed() const { return isUsed_; }

  // merges.cpp
  /// Null if the two need no bounds to be one value, or if no bounds would do.
  static std::optional<Extent> unite(const IValue& a, const IValue& b);
  static std::optional<Extent> extentOf(const IValue& value);
  /// The tensor or list, held at those bounds.
  IValue conform(const IValue& value, const Extent& extent);
  /// A tensor or list like `value` that is held at those bounds, with nothing in the residue.
  static IValue modelFor(const IValue& value, const Extent& extent);
  /// A result of the program, as the reader takes it.
  IValue deliverable(const IValue& result);

  // lists.cpp
  /// A list of Items for any list.
  IValue asItems(const IValue& list);

 private:
  // operators.cpp
  IValue run(const std::string& script, const Stack& arguments);
  IValue run(torch::jit::Function& script, const Stack& arguments);
  bool needsBounds(const Node* node, const Stack& inputs) const;
  Stack evaluateOperator(const Node* node, const Stack& inputs);
  Stack evaluateQuery(const Node* node, const Stack& inputs);
  Stack evaluatePure(const Node* node, const Stack& inputs);
  Stack evaluateElementwise(const Node* node, Stack inputs);
  Stack evaluatePadded(const Node* node, Stack inputs, const PaddedUse& use);
  /// The node's operator, or its pure form, on operands of fixed sizes.
  Stack applyPure(const Node* node, const Stack& inputs);
  void store(const IValue& target, const IValue& source);
  /// The view of a Window, if it can stay one of the Window's base.
  std::optional<IValue> tryViewOfWindow(const Node* node, Stack inputs);
  IValue markIfCopied(const Node* node, const IValue& viewed, const IValue& view);

  // primitives.cpp
  std::optional<Stack> tryPrimitive(const Node* node, const Stack& inputs);
  IValue padded(const IValue& tensor);
  IValue withSizes(IValue padded, const Stack& sizes);
  /// The elements of a Window; anything else as it is.
  IValue fetched(const IValue& tensor);
  /// The copy, marked so that a write which would tell it from the originals is refused.
  IValue standingFor(const IValue& copy, const Stack& originals);
  static Stack sizesOf(const IValue& tensor);
  IValue listOf(const TypePtr& type, const Stack& items);
  /// With `isAssumed`, the original program may well go on where it does not hold.
  void require(const IValue& holds, const std::string& message, bool isAssumed = false);

  // lists.cpp
  Stack evaluateOnRows(const Node* node, const Stack& inputs);
  IValue stackedItems(const IValue& list);
  IValue joined(const IValue& first, const IValue& second);

  Evaluator& evaluator_;
  bool isInRule_ = false;
  bool isUsed_ = false;
  std::vector<std::pair<IValue, IValue>> selections_;  // A mask that a rule has asked for, and its positions.
};

}  // namespace cfopt

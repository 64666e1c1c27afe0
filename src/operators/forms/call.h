// One node of a typed graph, as the kernel form of its operator sees it.
#pragma once

#include <variant>

#include "operators/forms/code.h"

namespace cfopt::forms {

/// An argument, by its position or by its name in the schema.
using ArgumentKey = std::variant<int, std::string_view>;

class Call {
 public:
  /// Tensors are stand-ins, and numbers are as `numberFrom` gives them.
  Call(Code& code, const Node* node, Stack arguments)
      : code_(code), node_(node), arguments_(std::move(arguments)), results_(node->outputs().size()) {}

  Code& code() const { return code_; }
  const Node* node() const { return node_; }

  /// As the program gave it, so possibly a number that is only known at run time. None if there is no such argument.
  const IValue& raw(const ArgumentKey& key) const;
  const Value* input(const ArgumentKey& key) const { return node_->input(*positionOf(key)); }
  bool has(const ArgumentKey& key) const { return !raw(key).isNone(); }
  /// An argument that must be known now.
  const IValue& operator[](const ArgumentKey& key) const;
  bool flag(const ArgumentKey& key) const { return has(key) && (*this)[key].toBool(); }
  /// A dimension of a tensor of rank `rank`, counted from 0.
  int64_t dim(int64_t rank, const ArgumentKey& key = "dim") const;
  /// A number is a tensor with no dimensions.
  View view(const ArgumentKey& key) const;
  /// A number argument as `dtype`. The sample fails if it does not fit.
  Expr scalar(const ArgumentKey& key, at::ScalarType dtype) const;
  /// The dtype that promotion gives these arguments.
  at::ScalarType commonDtype(c10::ArrayRef<int> positions) const;
  const Stack& arguments() const { return arguments_; }

  /// Runs the real operator, on the CPU, with 0 for each number that is not known.
  Stack run(const Stack& arguments) const;

  /// The dtype of the first result.
  at::ScalarType dtype() const;
  /// A new buffer for a result.
  View result(size_t position = 0);
  /// A place for the result that already holds the first argument. It is that argument's own, where it may be.
  View updatedSelf();
  /// Computes the result, each element from the same place of the operands.
  void define(int64_t weight, Code::Element element);
  /// For a form that has a stand-in or a number to give.
  Stack& results() { return results_; }

 private:
  std::optional<size_t> positionOf(const ArgumentKey& key) const;
  bool reusesSelf() const;

  Code& code_;
  const Node* node_;
  Stack arguments_;
  Stack results_;
};

/// A known number of the same type as `value`, or `value` itself if it is known.
IValue placeholderFor(const IValue& value);

}  // namespace cfopt::forms

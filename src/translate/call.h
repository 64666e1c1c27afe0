// One call of a tensor operator, as the operator's row in the table sees it.
#pragma once

#include <functional>
#include <string_view>

#include "translate/emitter.h"
#include "translate/refusal.h"

namespace cfopt::translate {

/// A tensor or a Python number.
class Operand {
 public:
  explicit Operand(View view) : view_(std::move(view)) {}
  explicit Operand(Expr number) : number_(number) {}

  Expr load(const Index& index) const { return view_ ? view_->load(index) : number_; }
  Expr load(const Index& index, at::ScalarType dtype) const {
    return view_ && view_->dtype == dtype ? load(index) : load(index).to(dtype);
  }
  bool isScalar() const { return !view_ || view_->numel() == 1; }

 private:
  std::optional<View> view_;
  Expr number_;
};

/// An argument, by its position or by its name in the schema.
using ArgumentKey = std::variant<int, std::string_view>;

class Call {
 public:
  Call(Emitter& code, const Node* node, Stack arguments);

  Emitter& code() const { return code_; }
  const Node* node() const { return node_; }
  bool isInPlace() const { return isInPlace_; }

  /// As the program gave it, so possibly a number that is only known at run time. None if there is no such argument.
  const IValue& raw(const ArgumentKey& key) const;
  bool has(const ArgumentKey& key) const { return !raw(key).isNone(); }
  /// An argument that must be known now.
  const IValue& operator[](const ArgumentKey& key) const;
  bool flag(const ArgumentKey& key) const { return has(key) && (*this)[key].toBool(); }
  /// A dimension of a tensor of rank `rank`, counted from 0.
  int64_t dim(int64_t rank, const ArgumentKey& key = "dim") const;

  View view(const ArgumentKey& key);
  Operand operand(const ArgumentKey& key);
  /// A number argument as `dtype`. The sample fails if it does not fit.
  Expr scalar(const ArgumentKey& key, at::ScalarType dtype);
  /// The dtype that promotion gives these arguments.
  at::ScalarType commonDtype(c10::ArrayRef<int> positions) const;

  /// Lets an int, float or list argument hold numbers that are only known at run time, which a Scalar always may.
  void allowUnknown(const ArgumentKey& key);
  /// Lets an argument be of any size, since only a few of its elements are touched.
  void allowLarge(const ArgumentKey& key) { large_ = positionOf(key); }
  /// Says that each element of the result depends on no other place, so the target may be an operand too.
  void allowTargetAsOperand() { allowsTargetAsOperand_ = true; }
  /// Stand-ins hold 0, which is a valid index. This makes them hold 1, which is a valid divisor.
  void probeWithOnes() { filler_ = 1; }

  /// The results of the real operator on stand-ins. Throws Raises if it fails.
  Stack& probe();
  /// Runs the real operator on other arguments.
  Stack run(Stack arguments) const;
  const Stack& arguments() const { return arguments_; }

  /// Where the row is to put a result: a new buffer, or the first argument of an in-place operator.
  View result(size_t position = 0);
  /// As `result`, but it already holds the first argument.
  View updatedSelf();

 private:
  std::optional<size_t> positionOf(const ArgumentKey& key) const;
  IValue standInFor(size_t position);
  void requireNoOverlap(const View& target);

  Emitter& code_;
  const Node* node_;
  const c10::FunctionSchema& schema_;
  Stack arguments_;
  std::optional<Stack> results_;
  std::vector<bool> mayBeUnknown_;
  std::optional<size_t> large_;
  bool isInPlace_;
  bool allowsTargetAsOperand_ = false;
  int filler_ = 0;
};

/// A known number of the same type as `value`, or `value` itself if it is known.
IValue placeholderFor(const IValue& value, int filler);

[[noreturn]] void refuseUnknownNumber(std::string_view what);

/// Runs the node's real operator. Throws Raises if it fails.
Stack runOperator(const Node* node, Stack arguments);

}  // namespace cfopt::translate

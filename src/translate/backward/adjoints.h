// Where the gradient of each value adds up, and whether anything has reached it yet.
//
// The gradient of a view is the same view of its operand's. An update in place shares the gradient of the tensor that
// it overwrites, so that going back over it costs no more than it did.
#pragma once

#include "translate/backward/reach.h"
#include "translate/translator.h"

namespace cfopt::translate {

class Adjoints {
 public:
  Adjoints(Translator& translator, const Reach& reach)
      : translator_(translator), code_(translator.code()), reach_(reach) {}

  /// Lets the gradient of an input add up in a Sum.
  void sumInto(const Value* input, const forms::View& sum);

  /// Clears the gradient of `value`, unless that has been done. It must first be done in the scope of the value's
  /// block, where `of` may do it too.
  void prepare(const Value* value);
  forms::View of(const Value* value) { return code_.locate(standInOf(value)); }
  /// Once it is whole.
  void copyOut(const Value* value, const forms::View& out);

  forms::Expr isReached(const Value* value);
  void markReached(const Value* value, forms::Expr condition);
  /// Adds the gradient of `from`, which has been reached if `condition` holds, to that of `to`.
  void pass(const Value* from, forms::Expr condition, const Value* to);

  /// Whether a loop updates this variable in place, so that its gradient stays where it is from trip to trip.
  bool staysInPlace(const Carry& carry);

 private:
  const at::Tensor& standInOf(const Value* value);
  std::optional<at::Tensor> asView(const Value* view);
  /// The value whose gradient this one shares, or null.
  const Value* sharerOf(const Value* value);
  const Value* findSharer(const Value* value);
  /// Follows sharerOf to a parameter of `block`, or out of it, as far as it leads.
  const Value* firstSharerIn(const Block* block, const Value* value);
  const forms::View& flagOf(const Value* value);

  Translator& translator_;
  forms::Code& code_;
  const Reach& reach_;
  std::unordered_map<const Value*, at::Tensor> standIns_;
  std::unordered_map<const Value*, const Value*> sharers_;
  std::unordered_map<const Value*, forms::View> flags_;
};

}  // namespace cfopt::translate

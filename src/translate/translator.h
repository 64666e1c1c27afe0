// Writes the kernel code for the blocks of a typed graph. Its tensors are stand-ins, as in forms::Code.
#pragma once

#include "operators/forms/code.h"

namespace cfopt::translate {

/// What a backward pass asks of a loop.
struct Trips {
  /// Called at the start of each trip, with its number and the loop's variables.
  c10::function_ref<void(forms::Expr, const Stack&)> watch;
  /// Called after each node of the body, before anything can overwrite its results.
  c10::function_ref<void(forms::Expr, const Node*)> watchNode;
  /// The number of the first trip, if these have been run before. Their conditions are then known to hold.
  std::optional<forms::Expr> resumedAt;
};

class Translator {
 public:
  Translator(forms::Code& code, c10::Device device) : code_(code), device_(device) {}

  forms::Code& code() const { return code_; }
  c10::Device device() const { return device_; }
  /// From now on, each trip of a loop whose trips may differ between samples adds 1 to `counter`.
  void countTripsIn(const forms::View& counter) { tripCounter_ = counter; }

  /// Throws Refusal.
  Stack translate(const Block* block, const Stack& parameters);

  // The steps of that.
  void bind(const Block* block, const Stack& parameters);
  void bind(const Value* name, IValue value) { values_[name] = std::move(value); }
  void translate(const Node* node, const Trips& trips = {});
  Stack translateLoop(const Node* node, const Stack& inputs, const Trips& trips);
  /// Writes code on behalf of `node`, which takes the blame for a failure.
  void writeFor(const Node* node, c10::function_ref<void()> write);

  /// As the latest translation of their nodes gave them.
  IValue valueOf(const Value* name) const;
  Stack valuesOf(c10::ArrayRef<const Value*> names) const;

  /// A number or a tensor of one element, which needs no buffer, as one value.
  static bool isScalar(const Value* typed);
  forms::Expr scalarOf(const IValue& value);
  IValue fromScalar(forms::Expr scalar, const Value* typed);

 private:
  Stack translateNode(const Node* node, Stack inputs, const Trips& trips);
  Stack translateIf(const Node* node, forms::Expr condition);

  forms::Code& code_;
  c10::Device device_;
  std::unordered_map<const Value*, IValue> values_;
  std::optional<forms::View> tripCounter_;
};

/// Whether a Loop always runs as many trips as its first operand says.
bool isCounted(const Node* loop);

/// Once it is whole. Ends the use of `code`.
kernel::Kernel finish(forms::Code& code);

}  // namespace cfopt::translate

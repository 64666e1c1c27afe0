// Writes the kernel code for the blocks of a typed graph. Its tensors are stand-ins, as in forms::Code.
#pragma once

#include "operators/forms/code.h"

namespace cfopt::translate {

class Translator {
 public:
  /// Every tensor with dimensions must be on a device of this type.
  Translator(forms::Code& code, c10::DeviceType device) : code_(code), device_(device) {}

  /// Throws Refusal.
  Stack translate(const Block* block, const Stack& parameters);

 private:
  Stack translateNode(const Node* node, Stack inputs);
  Stack translateIf(const Node* node, forms::Expr condition);
  Stack translateLoop(const Node* node, const Stack& inputs);

  /// A number or a tensor of one element, which needs no buffer, as one value.
  forms::Expr scalarOf(const IValue& value);
  IValue fromScalar(forms::Expr scalar, const Value* typed);

  forms::Code& code_;
  c10::DeviceType device_;
  std::unordered_map<const Value*, IValue> values_;
};

/// Once it is whole. Ends the use of `code`.
kernel::Kernel finish(forms::Code& code);

}  // namespace cfopt::translate

// Passes the values that a region uses through the three lists of a cf:: operator.
#pragma once

#include "passes/support/emitter.h"

namespace cfopt {

class Operands {
 public:
  static bool canPass(const TypePtr& type);

  /// `region` has the inputs (condition, tensors, ints, floats).
  Operands(const Emitter& outside, const Emitter& inside) : outside_(outside), inside_(inside) {}

  /// The value, as the region sees it.
  Value* pass(Value* value);

  /// The arguments (tensors, ints, floats), once all values have been passed.
  std::array<Value*, 3> finish();

 private:
  enum Kind : uint8_t { kTensors, kInts, kFloats };
  struct List {
    std::vector<Value*> elements;
    std::vector<Value*> tails;    // Whole lists, which follow the elements.
    Value* tailLength = nullptr;  // Of those so far; null for none.
  };

  static std::optional<Kind> kindOf(const TypePtr& type);
  Value* passElement(Kind kind, Value* value);
  Value* passList(Kind kind, Value* list);
  Value* passOptional(Value* optional);

  Emitter outside_, inside_;
  std::array<List, 3> lists_;
};

/// Some value of the type, for one that is never looked at.
Value* placeholderOf(const Emitter& emit, const TypePtr& type);

}  // namespace cfopt

// How operators work on a *bounded* tensor: one whose sizes follow the data, and which is held at their bounds. What
// lies past a size is *padding*. It may hold anything, and the gradient that reaches it is always zero.
//
// The rules are TorchScript, which src/specialise/bounded/ evaluates. `on_NAME`, `on_NAME__2` and so on take the
// operands of the overloads of NAME, and raise to refuse them. They may call any operator on bounded tensors, and the
// primitives that rules.cpp lists.
#pragma once

#include <string_view>

#include "support/jit.h"

namespace cfopt {

/// A rule, or a function that rules share. Null if there is none.
torch::jit::Function* findBoundedScript(const std::string& name);
std::vector<torch::jit::Function*> boundedRulesOf(std::string_view name);
/// Whether its rule is its only way into a kernel, though no size of it follows the data.
inline bool hasOnlyBoundedForm(std::string_view name) {
  return name == "masked_scatter" || name == "isin" || name == "lstm_cell" || name == "gru_cell";
}

/// An operator that needs no rule of its own, since it can run on padded tensors once they have been prepared.
struct PaddedUse {
  enum Kind : uint8_t {
    KeepsSizes,  // Its result has the sizes of its first operand.
    Reduces,     // It has those less `dim`, unless `keepdim`.
    Makes,       // It has those in `size`.
    Reads,       // It takes a tensor of one element.
  };
  /// What the padding must hold.
  enum Fill : uint8_t { Anything, Zero, One, Lowest, Highest };

  Kind kind;
  Fill fill = Anything;
  bool needsElements = false;
};

/// Null for any other operator.
const PaddedUse* paddedUseOf(std::string_view name);

extern const char* const kPaddingScripts;
extern const char* const kMovementScripts;
extern const char* const kSelectionScripts;
extern const char* const kNumericScripts;
extern const char* const kCompositeScripts;

}  // namespace cfopt

// Python's arithmetic on numbers that follow the data. Lowering and kernels both hold such a number as a 0-d tensor of
// bool, int64 or float64, and compute with it by these rules.
#pragma once

#include "support/jit.h"

namespace cfopt {

/// Either a tensor operator that means the same, or a function.
struct NumberRule {
  Symbol tensorOperator;
  bool takesDoubles = false;
  torch::jit::Function* function = nullptr;
};

/// For the operator of that pure name.
std::optional<NumberRule> numberRuleOf(std::string_view name);

/// The pure names that have a rule.
std::set<std::string> numberOperators();

/// Whether the node takes and gives nothing but Python numbers.
bool isArithmetic(const Node* node);

extern const char* const kNumberScripts;

}  // namespace cfopt

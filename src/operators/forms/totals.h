// Sums and other totals of many terms. A long float32 sum would lose its small terms, so it is taken in float64.
#pragma once

#include "operators/forms/code.h"

namespace cfopt::forms {

inline constexpr int64_t kLongReduction = 64;

/// Combines `initial` and the terms for the places of `sizes`. The back end's choices do not show in the result, so a
/// backward kernel that computes it again takes the same path.
Expr reduce(Code& code, at::IntArrayRef sizes, int64_t weight, Op op, Expr initial, Code::Element term);

/// For each place of `sizes`, adds a term to each target that is there. The targets may be broadcast.
void accumulate(Code& code, at::IntArrayRef sizes, int64_t weight, const std::vector<std::optional<View>>& targets,
                c10::function_ref<Exprs(const Index&)> terms);

}  // namespace cfopt::forms

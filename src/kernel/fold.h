// Pure operations on constants. A number is held as the `immediate` of its Constant.
#pragma once

#include <array>
#include <optional>

#include "kernel/ir.h"

namespace cfopt::kernel {

int64_t foldCast(Type from, Type to, int64_t number);

/// `operandType` is that of the last operand. Gives nothing where a Constant cannot hold the result.
std::optional<int64_t> fold(Op op, Type operandType, Type resultType, const std::array<int64_t, 3>& operands,
                            int64_t immediate);

}  // namespace cfopt::kernel

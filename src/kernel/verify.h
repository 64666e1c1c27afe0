// The rules of the kernel IR. Breaking one is a bug in cf-opt, so these throw std::logic_error.
#pragma once

#include <span>

#include "kernel/ir.h"

namespace cfopt::kernel {

/// Checks types, scopes, block shapes and the use of each buffer.
void verify(const Kernel& kernel);

/// Checks the types of one pure operation.
void verifyPure(Op op, std::span<const Value> operands, Type result, int64_t immediate, const std::vector<Type>& types);

}  // namespace cfopt::kernel

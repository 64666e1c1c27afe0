// The meaning of the kernel IR, as plainly as possible. It shares no code with the compiler.
#pragma once

#include <optional>

#include "batch.h"

namespace cfopt::testing {

/// A Bool or an integer is in `integer`, and a float in `real`. The other is zero.
struct Number {
  int64_t integer = 0;
  double real = 0;
};

Number readElement(kernel::Storage storage, const void* address);
void writeElement(kernel::Storage storage, void* address, Number number);

/// The C library's answer for an operation that is approximate.
long double exactFunction(kernel::Op op, long double a, long double b);

/// Runs the samples in order, and gives the first that fails a Check. Throws on an offset out of range.
std::optional<int64_t> interpret(const kernel::Kernel& kernel, Batch& batch);

}  // namespace cfopt::testing

// Python's arithmetic on int, float and bool, from TorchScript's, which differs in its roundings and its errors.
#pragma once

#include "passes/support/emitter.h"

namespace cfopt::exported {

/// Raises unless `holds`. An operator that only asserts would be deleted, as its result is unused.
void require(const Emitter& emit, Value* holds, const std::string& message, const std::string& kind = "RuntimeError");

/// A constant that keeps its type when it is saved.
Value* literal(const Emitter& emit, const IValue& value);

/// A number as an int, a float or a bool. Any other value, or type, leaves it as it is.
Value* asNumberType(const Emitter& emit, Value* value, const TypePtr& type);

/// Applies a function of Python's `operator` or `math`, or a torch.sym_ one, named without its prefix. Throws Error if
/// there is no such function.
Value* compute(const Emitter& emit, const std::string& function, std::vector<Value*> operands);

}  // namespace cfopt::exported

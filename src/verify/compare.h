#pragma once

#include <optional>
#include <string>

#include "support/jit.h"

namespace cfopt {

struct Tolerance {
  double relative = 1e-5;
  double absolute = 1e-6;
};

/// The first way in which two values differ, as a sentence about `name`. NaN equals NaN.
std::optional<std::string> firstDifference(const std::string& name, const IValue& a, const IValue& b,
                                           Tolerance tolerance);

}  // namespace cfopt

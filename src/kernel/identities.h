#pragma once

#include <optional>

#include "kernel/builder.h"

namespace cfopt::kernel {

/// A cheaper value that equals `expression` for every input, if one is known. So x + 0.0 stays, for the sake of -0.0.
std::optional<Value> applyIdentities(Builder& builder, const Builder::Expression& expression);

}  // namespace cfopt::kernel

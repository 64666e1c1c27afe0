#pragma once

#include <torch/csrc/jit/api/module.h>

#include "cfopt/location.h"

namespace cfopt {

/// A side of a branch, or the body of a loop, that no call ran.
struct Unreached {
  Location location;
  std::string what;  // Such as "the condition was never true".
  bool followsData;  // Or the module's own state, as opposed to shapes and settings.
};

/// Makes the calls in order, on a copy of the module.
std::vector<Unreached> findUnreached(const torch::jit::Module& module, const std::string& method,
                                     const std::vector<torch::jit::Stack>& calls);

}  // namespace cfopt

// Runs two models side by side.
#pragma once

#include <torch/csrc/jit/api/module.h>

#include "verify/compare.h"

namespace cfopt {

struct Verdict {
  std::optional<std::string> difference;  // The first one found.
  size_t raised = 0;                      // Calls on which both models raised the same error.
  std::string lastError;                  // Of those.
  size_t differentiated = 0;              // Calls whose gradients were compared.
};

/// Makes the calls in order on copies of both models, so that state carries over from one call to the next.
Verdict verify(const torch::jit::Module& first, const torch::jit::Module& second, const std::string& method,
               const std::vector<torch::jit::Stack>& calls, Tolerance tolerance);

/// Copies that a call may write to.
torch::jit::Stack freshArguments(const torch::jit::Stack& arguments);

void resetRandomStream();

}  // namespace cfopt

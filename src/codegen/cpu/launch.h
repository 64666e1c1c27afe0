#pragma once

#include "codegen/cpu.h"

namespace cfopt::codegen {

/// What a launch must know of compiled code.
struct LaunchTraits {
  int lanes = 1;
  double sampleCost = 0;  // See Plan.
  std::string explanation;
};

/// `entry` points to an Entry that was compiled from `kernel`.
std::shared_ptr<const CpuKernel> makeCpuKernel(const kernel::Kernel& kernel, std::shared_ptr<void> entry,
                                               LaunchTraits traits);

}  // namespace cfopt::codegen

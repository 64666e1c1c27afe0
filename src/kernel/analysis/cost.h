// Rough costs, counted in simple vector instructions.
#pragma once

#include "kernel/analysis/definitions.h"
#include "kernel/analysis/ranges.h"

namespace cfopt::kernel {

/// For a loop whose trips depend on data.
inline constexpr int64_t kAssumedTrips = 32;

class Costs {
 public:
  Costs(const Kernel& kernel, const Definitions& definitions, const Ranges& ranges)
      : kernel_(kernel), definitions_(definitions), ranges_(ranges) {}

  /// With both sides of each If, and the likely trips of each Loop.
  double of(const Instruction& instruction) const;
  double of(const Block& block) const;
  /// Without what is inside it.
  double ofItself(const Instruction& instruction) const;
  double likelyTrips(const Instruction& loop) const;

 private:
  const Kernel& kernel_;
  const Definitions& definitions_;
  const Ranges& ranges_;
};

/// The analyses that most passes want.
struct Facts {
  explicit Facts(const Kernel& kernel)
      : definitions(kernel), ranges(kernel, definitions), costs(kernel, definitions, ranges) {}
  Facts(const Facts&) = delete;

  Definitions definitions;
  Ranges ranges;
  Costs costs;
};

}  // namespace cfopt::kernel

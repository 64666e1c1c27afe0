// Rough costs, counted in simple vector instructions.
#pragma once

#include <algorithm>
#include <span>

#include "kernel/analysis/definitions.h"
#include "kernel/analysis/ranges.h"

namespace cfopt::kernel {

/// For a loop whose trips depend on data.
inline constexpr int64_t kAssumedTrips = 32;
/// Of a load or a store whose lanes lie apart.
inline constexpr double kGatherCost = 16;
/// Keeps a nest of endless loops finite.
inline constexpr double kHighestCost = 1e30;

class Costs {
 public:
  Costs(const Kernel& kernel, const Definitions& definitions, const Ranges& ranges)
      : kernel_(kernel), definitions_(definitions), ranges_(ranges) {}

  /// Which sides of branches count in full.
  enum class Sides : uint8_t { Likely, All };

  /// With the likely runs of each block inside it.
  double of(const Instruction& instruction, Sides sides = Sides::Likely) const;
  double of(const Block& block, Sides sides = Sides::Likely) const;
  /// Without what is inside it.
  double ofItself(const Instruction& instruction) const;
  double likelyTrips(const Instruction& loop) const;
  /// Of a block of `instruction`, for each run of that.
  double likelyRuns(const Instruction& instruction, const Block& block) const;

  /// Calls `visit` with each of `instructions`, or inside them, and the times that it likely runs.
  template <class Visit>
  void weigh(std::span<const Instruction> instructions, double repeats, const Visit& visit) const {
    for (const Instruction& instruction : instructions) {
      visit(instruction, repeats);
      for (const Block& block : instruction.blocks)
        weigh(block.instructions, std::min(repeats * likelyRuns(instruction, block), kHighestCost), visit);
    }
  }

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

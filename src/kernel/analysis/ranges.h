// Bounds on integers and Bools, and so on offsets and trip counts.
#pragma once

#include <vector>

#include "kernel/analysis/definitions.h"

namespace cfopt::kernel {

struct Range {
  int64_t low, high;  // Both included.

  bool within(int64_t lowest, int64_t highest) const { return low >= lowest && high <= highest; }
  bool fitsI32() const { return within(INT32_MIN, INT32_MAX); }
};

/// No bound depends on a branch, so each still holds if its value is computed earlier. They say nothing of dead lanes.
class Ranges {
 public:
  Ranges(const Kernel& kernel, const Definitions& definitions);

  Range of(Value value) const { return ranges_[value]; }
  /// At most this many trips; kUnboundedTrips if nothing is known.
  int64_t mostTrips(const Instruction& loop) const;
  /// Whether a Load or a Store is in range wherever it runs.
  bool isInBounds(const Instruction& access) const;

 private:
  void visit(const Block& block);
  void visitLoop(const Instruction& loop);
  void guessBounds(const Instruction& loop);
  Range evaluate(const Instruction& instruction) const;
  std::optional<Range> stepOf(Value value, Value parameter, int depth) const;
  Range whileContinuing(const Instruction& loop, Value yield) const;

  const Kernel& kernel_;
  const Definitions& definitions_;
  std::vector<Range> ranges_;
  bool guesses_ = false;
};

}  // namespace cfopt::kernel

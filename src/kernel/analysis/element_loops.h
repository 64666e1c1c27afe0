// The loops whose trips can run side by side, as the lanes of a vector, and where that costs less than one by one.
#pragma once

#include "kernel/analysis/cost.h"

namespace cfopt::kernel {

/// A shorter loop is better unrolled.
inline constexpr int64_t kLeastElementTrips = 32;

/// An integer as step * index + constant + multiples of values from outside the loop. It wraps as its type does.
struct Affine {
  int64_t step = 0, constant = 0;
  std::map<Value, int64_t> terms;
};

struct ElementLoop {
  int64_t trips;
  /// Of the integers in it that have that form.
  std::map<Value, Affine> affine;
  /// For each carry, the operation by which the trips join their terms to it, in any order.
  std::vector<Op> reductions;
  /// Of one trip, or of one vector of them.
  double scalarCost = 0, vectorCost = 0;

  /// Whether each trip takes the element after that of the trip before.
  bool isContiguous(const Instruction& access) const;
};

using ElementLoops = std::map<const Instruction*, ElementLoop>;

/// Of the integers in `loop` that have such a form.
std::map<Value, Affine> findAffineForms(const Instruction& loop, const Kernel& kernel, const Facts& facts);
/// Whether `loop` has enough fixed trips, and no loop inside it.
bool isLongInnerLoop(const Instruction& loop, const Definitions& definitions);
/// Of each carry, if all are reductions.
std::optional<std::vector<Op>> reductionsOf(const Instruction& loop, const Kernel& kernel,
                                            const Definitions& definitions);
ElementLoops findElementLoops(const Kernel& kernel, const Facts& facts);

}  // namespace cfopt::kernel

// The elements that the trips of a loop touch, with the loops inside it.
#pragma once

#include "kernel/analysis/cost.h"

namespace cfopt::kernel {

class Footprints {
 public:
  /// `loop` has fixed trips.
  Footprints(const Instruction& loop, const Kernel& kernel, const Facts& facts);

  /// Whether no trip stores to an element of `buffer` that another trip loads or stores.
  bool areApart(int buffer) const;
  /// Whether neighbouring trips take the same element or neighbouring ones.
  bool isContiguous(const Instruction& access) const;

 private:
  /// An offset as step * index + terms from outside the loop + a number in `near` + a multiple of `far`.
  struct Footprint {
    int64_t step = 0, far = 0;
    Range near{0, 0};
    std::map<Value, int64_t> outside;
    bool isKnown = true;
  };

  Footprint footprintOf(Value offset) const;
  bool mayMeet(const Footprint& a, const Footprint& b) const;

  const Kernel& kernel_;
  const Facts& facts_;
  Value index_;
  int64_t trips_;
  std::set<Value> inside_;
  std::map<int, std::map<const Instruction*, Footprint>> accesses_;  // By buffer.
};

}  // namespace cfopt::kernel

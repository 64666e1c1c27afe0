// The variables of one loop at the start of its trips, in a fixed amount of memory.
//
// A ring holds the latest *stretch* of trips. If the loop may run longer, the start of stretch n is also kept as a
// checkpoint, in a slot for the number of zeros that n ends with in binary. Going back from stretch n, the loop is run
// again from the stretch that has the lowest bit of n cleared, whose checkpoint is still there. So each trip of s
// stretches runs about log2(s) / 2 more times.
#pragma once

#include "translate/translator.h"

namespace cfopt::translate {

class Tape {
 public:
  /// `bytes` is the budget for the ring of one sample.
  Tape(Translator& translator, const Node* loop, int64_t bytes);

  /// Translates the loop, and records it.
  void record();
  /// Calls `write` to write the code for each trip, from the last to the first, with the parameters of the body.
  void rewind(c10::function_ref<void(const Stack&)> write);

  std::string explanation() const;

 private:
  /// For each variable, with the slot as its first dimension.
  using Slots = std::vector<forms::View>;

  Slots reserve(int64_t count) const;
  void store(const Slots& slots, forms::Expr slot, const Stack& variables) const;
  Stack load(const Slots& slots, forms::Expr slot) const;
  forms::Expr ringSlot(forms::Expr trip) const;
  forms::Expr checkpointSlot(forms::Expr trip) const;
  void note(forms::Expr trip, const Stack& variables) const;
  /// Fills the ring with the stretch before trip `end`.
  void refill(forms::Expr end) const;

  Translator& translator_;
  forms::Code& code_;
  const Node* loop_;
  int64_t stretch_;  // A power of two.
  int64_t checkpointCount_ = 0;
  Slots ring_, checkpoints_;
  forms::Expr trips_;
};

}  // namespace cfopt::translate

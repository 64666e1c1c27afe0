// What the trips of one loop start with, and the results of their slow operators, in a fixed amount of memory.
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
  Tape(Translator& translator, const Node* loop);

  /// Translates the loop, and records it.
  void record();
  /// Calls `write` to write the code for each trip, from the last to the first. The body's parameters are bound then.
  void rewind(c10::function_ref<void()> write);
  bool keeps(const Node* node) const { return results_.contains(node); }
  /// While it rewinds: binds the result of a node that it keeps.
  void restore(const Node* node) const;

  std::string explanation() const;

 private:
  /// For each variable, with the slot as its first dimension.
  using Slots = std::vector<forms::View>;

  forms::View reserve(int64_t count, const Value* typed) const;
  Slots reserve(int64_t count) const;
  void store(const forms::View& slots, forms::Expr slot, const IValue& value) const;
  IValue load(const forms::View& slots, forms::Expr slot, const Value* typed) const;
  void store(const Slots& slots, forms::Expr slot, const Stack& variables) const;
  Stack load(const Slots& slots, forms::Expr slot) const;
  forms::Expr ringSlot(forms::Expr trip) const;
  forms::Expr checkpointSlot(forms::Expr trip) const;
  void note(forms::Expr trip, const Stack& variables) const;
  void noteResult(forms::Expr trip, const Node* node) const;
  /// Fills the ring with the stretch before trip `end`.
  void refill(forms::Expr end) const;

  Translator& translator_;
  forms::Code& code_;
  const Node* loop_;
  int64_t stretch_;  // A power of two.
  int64_t checkpointCount_ = 0;
  Slots ring_, checkpoints_;
  std::map<const Node*, forms::View> results_;  // More of the ring.
  forms::Expr trips_;
  forms::Expr rewoundTo_;
};

}  // namespace cfopt::translate

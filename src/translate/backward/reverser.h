// Writes the kernel code that goes back through the blocks of a typed graph.
//
// A block is first run forwards again, so that its values are at hand, and then its nodes are visited from last to
// first. The reverse of a branch is the same branch, and each side does the same in turn. So does each trip of a loop,
// from the variables on its tape. The kernel passes drop whatever no derivative needs of all that.
#pragma once

#include "translate/backward/adjoints.h"
#include "translate/backward/tape.h"

namespace cfopt::translate {

class Reverser {
 public:
  Reverser(Translator& translator, const Reach& reach, Adjoints& adjoints)
      : translator_(translator), code_(translator.code()), reach_(reach), adjoints_(adjoints) {}

  /// What the nodes take from outside must be bound. `seed` adds the first gradients, once they have run. A loop's body
  /// has that loop's `tape`. Throws Refusal.
  void reverse(const Nodes& nodes, c10::function_ref<void()> seed, const Tape* tape = nullptr);

  /// One line for each tape.
  const std::string& explanation() const { return explanation_; }

 private:
  void reverseOperator(const Value* result);
  void reverseCustom(const Node* results);
  void reverseIf(const Node* node);
  void reverseLoop(const Node* node, Tape& tape);

  Translator& translator_;
  forms::Code& code_;
  const Reach& reach_;
  Adjoints& adjoints_;
  std::string explanation_;
};

/// The list that a cf::gradient gives.
IValue translateGradient(Translator& translator, const Node* node);

}  // namespace cfopt::translate

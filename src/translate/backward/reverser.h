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
  Reverser(Translator& translator, const Reach& reach, Adjoints& adjoints, int64_t tapeBytes)
      : translator_(translator), code_(translator.code()), reach_(reach), adjoints_(adjoints), tapeBytes_(tapeBytes) {}

  /// The block's parameters must be bound. `seed` adds the gradients of its outputs, once it has run. A loop's body has
  /// that loop's `tape`. Throws Refusal.
  void reverse(const Block* block, c10::function_ref<void()> seed, const Tape* tape = nullptr);

  /// One line for each tape.
  const std::string& explanation() const { return explanation_; }

 private:
  void reverseOperator(const Value* result);
  void reverseIf(const Node* node);
  void reverseLoop(const Node* node, Tape& tape);

  Translator& translator_;
  forms::Code& code_;
  const Reach& reach_;
  Adjoints& adjoints_;
  int64_t tapeBytes_;
  std::string explanation_;
};

}  // namespace cfopt::translate

// The two ways in which the translation of a node ends early.
#pragma once

#include <stdexcept>
#include <string>

#include "support/jit.h"

namespace cfopt::translate {

/// The program cannot be one kernel.
struct Refusal : std::runtime_error {
  enum class Cure : uint8_t { None, Unrolling };

  explicit Refusal(const std::string& reason, Cure cure = Cure::None, const Node* node = nullptr)
      : std::runtime_error(reason), cure(cure), node(node) {}

  /// "aten::nonzero at model.py:12: it has no kernel translation"
  std::string describe() const;

  Cure cure;
  const Node* node;  // Filled in on the way out of the node.
};

/// Every sample that gets here ends in an error.
struct Raises : std::exception {
  explicit Raises(const Node* statement = nullptr) : statement(statement) {}

  const Node* statement;  // The `raise`, if running it alone gives the error.
};

}  // namespace cfopt::translate

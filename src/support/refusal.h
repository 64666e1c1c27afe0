#pragma once

#include "support/jit.h"

namespace cfopt {

/// A stage cannot do this faithfully, and has done nothing that the caller could see.
struct Refusal : std::runtime_error {
  enum class Cure : uint8_t { None, Unrolling, Bounds };

  explicit Refusal(const std::string& reason, const Node* node = nullptr, Cure cure = Cure::None)
      : std::runtime_error(reason), node(node), cure(cure) {}

  /// "aten::nonzero at model.py:12: the size of its result depends on the data"
  std::string describe() const;

  const Node* node;  // Filled in on the way out of the node.
  Cure cure;
  bool isRagged = false;       // The paths through the node give values of different types.
  bool followsBounds = false;  // Some size had been held at its bound by then.
};

inline Refusal raggedRefusal(const std::string& reason, const Node* node) {
  Refusal refusal(reason, node, Refusal::Cure::Unrolling);
  refusal.isRagged = true;
  return refusal;
}

[[noreturn]] inline void refuseUnknownNumber(std::string_view what) {
  throw Refusal(c10::str(what, " is only known at run time"), nullptr, Refusal::Cure::Unrolling);
}

}  // namespace cfopt

// What a node does besides giving its results.
#pragma once

#include "support/jit.h"

namespace cfopt {

enum class Effect : uint8_t {
  None,          // Or only the writes that writtenBy() lists.
  Raise,         // A raise, a failed assert or a cf::check.
  Warn,          // warnings.warn, which speaks once however many samples reach it.
  Random,        // Draws from a generator.
  GradMode,      // Enters or leaves `with torch.no_grad()`.
  SetAttribute,  // Rebinds an attribute of its first input.
  Print,
  Collective,  // Communicates with other processes, all of which must make the same call.
  Unknown,     // A call that cannot be inlined, or an operator from outside PyTorch.
};

Effect effectOf(const Node* node);

/// The tensors, lists and dicts that the node changes in place.
std::vector<Value*> writtenBy(const Node* node);

/// Whether no run of the block reaches its end.
bool alwaysRaises(const Block* block);

/// Whether the node makes or takes the object of `with torch.no_grad()`.
bool handlesNoGradContext(const Node* node);

/// Whether the node calls one of the TorchScript functions that lowering adds to a model.
bool isHelperCall(const Node* node);

/// Whether the node is the If that starts a lowered function, whose first side ends by calling the original.
bool keepsOriginal(const Node* node);

/// Whether it is cf::watch or cf::gradient. All that runs between the two is part of what they do.
bool isEndOfGradient(const Node* node);

}  // namespace cfopt

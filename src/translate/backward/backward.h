// From a typed graph to the kernel that gives its gradients. That kernel runs its sample forwards again, so it needs
// only the graph's inputs and the gradients of its outputs.
#pragma once

#include "translate/translate.h"

namespace cfopt::translate {

struct BackwardTranslation : Routine {
  /// Which of `results` tell about the gradient of an input.
  struct Gradient {
    std::optional<size_t> elements;  // None if no path reaches the input.
    std::optional<size_t> samples;   // A Sum that stays 0 unless a sample reaches it. None if all do.
  };
  std::vector<Gradient> gradients;  // By input.
  std::string explanation;
};

/// The last leaves of `signature` are the gradients of the graph's outputs, or None; those before are the arguments
/// that it was specialised on. `isWanted` is by input. Throws Refusal.
BackwardTranslation translateBackward(const TypedGraph& typed, const Signature& signature,
                                      const std::vector<bool>& isWanted, const Settings& settings);

/// For every input that is trained, given a gradient for each sample of every output that has one.
BackwardTranslation translateAllBackward(const Translation& forward, Signature arguments, const Settings& settings);

}  // namespace cfopt::translate

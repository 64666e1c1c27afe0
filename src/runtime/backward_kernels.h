// The backward kernels of one forward kernel: one for each set of inputs and outputs that a backward pass asks about.
#pragma once

#include "runtime/autograd_node.h"
#include "translate/backward/backward.h"

namespace cfopt {

class BackwardKernels {
 public:
  /// `forward` is what `source` gave for `signature`. Throws Refusal if its gradients cannot be a kernel.
  BackwardKernels(const Graph& source, const translate::Translation& forward, const Signature& signature,
                  translate::Settings settings);

  /// Whether an output of the typed graph has a gradient.
  bool isActive(size_t output) const { return isActive_[output]; }
  std::string explanation() const;

  /// See recordCall.
  static Stack record(const std::shared_ptr<const BackwardKernels>& kernels, const Stack& arguments, int64_t samples,
                      c10::function_ref<Stack(const Stack&)> forward);

 private:
  struct Variant {
    std::vector<translate::BackwardTranslation::Gradient> gradients;
    std::string explanation;
    LoadedRoutine routine;
  };

  /// `strides` are those that the arguments had, by leaf.
  std::variant<Tensors, const char*> run(const GradientRequest& request,
                                         const std::vector<at::DimVector>& strides) const;
  const Variant& variantFor(const Signature& signature, const std::vector<bool>& isWanted) const;

  TypedGraph typed_;
  Stack outputLeaves_;
  translate::Settings settings_;
  std::vector<bool> isActive_;
  std::shared_ptr<const Rerun> rerun_;

  // Under lockCaches().
  mutable std::map<std::vector<bool>, Variant> variants_;
  mutable const Variant* latest_ = nullptr;
};

}  // namespace cfopt

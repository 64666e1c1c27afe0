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

  /// See recordCall. `forward` also sets the samples' trips, if it counts them.
  static Stack record(const std::shared_ptr<const BackwardKernels>& kernels, const Stack& arguments, int64_t samples,
                      c10::function_ref<Stack(const Stack&, at::Tensor& trips)> forward);

 private:
  struct Variant {
    std::vector<translate::BackwardTranslation::Gradient> gradients;
    std::string explanation;
    LoadedRoutine routine;
  };

  /// What a backward pass knows of its forward pass, besides the arguments.
  struct Past {
    std::vector<at::DimVector> strides;  // By leaf.
    at::Tensor trips;
  };

  std::variant<Tensors, const char*> run(const GradientRequest& request, const Past& past) const;
  static Tensors launch(const LoadedRoutine& routine, const Signature& signature, int64_t samples,
                        const at::Tensor& trips);
  const Variant& variantFor(const Signature& signature, const std::vector<bool>& isWanted) const;

  TypedGraph typed_;
  Stack outputLeaves_;
  SavedLeaves savedLeaves_;
  translate::Settings settings_;
  c10::Device device_;
  std::vector<bool> isActive_;
  bool isOfSecondOrder_ = false;
  std::shared_ptr<const Rerun> rerun_;

  // Under lockCaches().
  mutable std::map<std::vector<bool>, Variant> variants_;
  mutable const Variant* latest_ = nullptr;
};

}  // namespace cfopt

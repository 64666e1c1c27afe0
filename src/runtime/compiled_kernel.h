// A graph's kernel for one signature, ready to launch.
#pragma once

#include "runtime/backward_kernels.h"
#include "runtime/signature_cache.h"

namespace cfopt {

class CompiledKernel {
 public:
  /// Throws Refusal.
  CompiledKernel(const Graph& graph, c10::ArrayRef<IValue> arguments, translate::Settings settings);

  /// Without its Routine.
  const translate::Translation& translation() const { return translation_; }
  const TypedGraph& typed() const { return translation_.typed; }
  std::string explanation() const;

  /// Why it cannot take these very tensors, if it cannot.
  std::optional<Refusal> refusalFor(const Signature& signature) const;
  /// Why ATen would be faster for this many samples, if it would.
  std::optional<Refusal> reasonToPreferAten(int64_t samples, const Node* node = nullptr) const;

  /// Gives the graph's outputs, with Batched leaves unless the kernel is for a single sample. Autograd records the call
  /// if the signature needs that. Throws SampleFailed.
  Stack run(const Stack& arguments, const Signature& signature, int64_t samples) const;
  /// Whether the arguments are as they were once `run` has thrown SampleFailed.
  bool failsWithoutWrites() const { return backward_ || translation_.mayLeaveAfterWrites; }

 private:
  Stack launchOrUndo(const Signature& signature, int64_t samples) const;
  Stack launch(const Signature& signature, int64_t samples, at::Tensor* trips = nullptr) const;

  bool isSingle_;
  const char* reasonToWait_ = nullptr;
  translate::Translation translation_;
  std::optional<LoadedRoutine> routine_;
  std::shared_ptr<const BackwardKernels> backward_;
};

using KernelCache = SignatureCache<CompiledKernel>;

/// Whether writing to leaf `written` could change another of its own elements, or another leaf.
bool overlapsAnother(const Signature& signature, size_t written);

}  // namespace cfopt

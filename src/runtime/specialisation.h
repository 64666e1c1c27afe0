// A graph's kernels: one for each signature that it has been called with.
#pragma once

#include "runtime/launcher.h"
#include "translate/refusal.h"
#include "translate/translate.h"

namespace cfopt {

/// The kernel for one signature, or the reason why there is none.
class Specialisation {
 public:
  Specialisation(const Graph& graph, c10::ArrayRef<IValue> arguments, translate::Settings settings, bool fastmath);

  /// Whether it was made for this signature. With `numbers`, a Python number may differ, and is marked there if so.
  bool matches(const Signature& signature, std::vector<bool>* numbers = nullptr) const;
  bool hasVariableNumbers() const { return !settings_.variableNumbers.empty(); }

  const std::optional<translate::Refusal>& refusal() const { return refusal_; }
  const translate::Translation& translation() const { return translation_; }
  std::string explanation() const { return launcher_->explanation(); }

  /// Why the kernel cannot take these very tensors, if it cannot.
  std::optional<translate::Refusal> obstacle(const Signature& signature) const;

  /// Gives the graph's outputs, with Batched leaves unless the kernel is for a single sample. Throws SampleFailed.
  Stack run(const Signature& signature, int64_t samples) const;

 private:
  IValue wrapResult(at::Tensor result, const Layout& layout) const;

  translate::Settings settings_;
  Signature signature_;  // Without its tensors.
  std::vector<bool> isTensor_;
  std::optional<translate::Refusal> refusal_;
  translate::Translation translation_;
  std::unique_ptr<Launcher> launcher_;
};

class KernelCache {
 public:
  KernelCache(GraphPtr graph, translate::Settings settings, bool fastmath)
      : graph_(std::move(graph)), settings_(std::move(settings)), fastmath_(fastmath) {}

  /// Compiles if need be. `signature` is that of `arguments`.
  std::shared_ptr<const Specialisation> find(c10::ArrayRef<IValue> arguments, const Signature& signature) const;

 private:
  GraphPtr graph_;
  translate::Settings settings_;
  bool fastmath_;
  mutable std::vector<std::shared_ptr<const Specialisation>> entries_;  // The latest to be used comes first.
};

/// Whether writing to leaf `written` could change another of its own elements, or another leaf.
bool overlapsAnother(const Signature& signature, size_t written);

}  // namespace cfopt

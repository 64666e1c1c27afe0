// A routine with its machine code, which takes and gives tensors.
#pragma once

#include "runtime/launcher.h"
#include "translate/translate.h"

namespace cfopt {

using Tensors = std::vector<at::Tensor>;

class LoadedRoutine {
 public:
  LoadedRoutine(translate::Routine routine, c10::DeviceType device, const translate::Settings& settings);

  const std::vector<Layout>& results() const { return results_; }
  bool hasSums() const;
  bool leavesThreadsIdle(int64_t samples) const { return launcher_->leavesThreadsIdle(samples); }
  Pace pace() const { return launcher_->pace(); }
  std::string explanation() const { return launcher_->explanation(); }

  /// Each result but a Sum has the samples along its first dimension, unless the routine is for a single one. Throws
  /// SampleFailed.
  Tensors run(const Signature& signature, int64_t samples) const;

 private:
  bool isSingle_;
  std::vector<translate::Binding> bindings_;
  std::vector<Layout> results_;
  std::unique_ptr<Launcher> launcher_;
};

}  // namespace cfopt

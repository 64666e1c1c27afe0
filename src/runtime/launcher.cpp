#include "runtime/launcher.h"

#include <atomic>
#include <chrono>
#include <mutex>

#include "cfopt/vmap.h"
#include "codegen/cpu.h"
#include "kernel/analysis/cost.h"
#include "runtime/cuda/launcher.h"
#include "runtime/process.h"

namespace cfopt {
namespace {

/// A batch this small fits one vector, so the kernel's other interleaved vectors would only be idle work.
constexpr int kTinyBatch = 4;
/// A tiny batch that takes longer than this earns a second kernel of one vector.
constexpr std::chrono::microseconds kSlowTinyLaunch{15};

class CpuLauncher final : public Launcher {
 public:
  CpuLauncher(const kernel::Kernel& kernel, bool fastmath)
      : kernel_(kernel), fastmath_(fastmath), wide_(codegen::compileForCpu(kernel, {.fastmath = fastmath})) {}

  std::optional<int64_t> run(const Launch& launch) const override {
    // A second kernel would add in another order.
    if (launch.samples > kTinyBatch || wide_->copiesOfSums(launch.samples) > 0) return runOn(*wide_, launch);
    if (slowTinyLaunches_ >= kSlowLaunchesBeforeNarrow) {
      std::call_once(narrowOnce_,
                     [&] { narrow_ = codegen::compileForCpu(kernel_, {.fastmath = fastmath_, .lanes = kTinyBatch}); });
      return runOn(*narrow_, launch);
    }
    const auto start = std::chrono::steady_clock::now();
    const std::optional<int64_t> failed = runOn(*wide_, launch);
    slowTinyLaunches_ = std::chrono::steady_clock::now() - start > kSlowTinyLaunch ? slowTinyLaunches_ + 1 : 0;
    return failed;
  }

  int64_t copiesOfSums(int64_t samples, int64_t /*elements*/) const override { return wide_->copiesOfSums(samples); }
  Pace pace() const override { return {wide_->lanes(), wide_->sampleCost() / kernel::kAssumedTrips}; }
  std::string explanation() const override { return wide_->explanation(); }

 private:
  static constexpr int kSlowLaunchesBeforeNarrow = 3;  // In a row, since the first is slow for any kernel.

  static std::optional<int64_t> runOn(const codegen::CpuKernel& code, const Launch& launch) {
    const codegen::Outcome outcome = code.run({.buffers = launch.buffers,
                                               .sampleStrides = launch.sampleStrides,
                                               .samples = launch.samples,
                                               .threads = threadCount(),
                                               .parallel = runOnThreads,
                                               .interrupted = isInterrupted});
    if (outcome.interrupted) throw Interrupted();
    return outcome.failedSample;
  }

  kernel::Kernel kernel_;
  bool fastmath_;
  std::shared_ptr<const codegen::CpuKernel> wide_;
  mutable std::atomic<int> slowTinyLaunches_ = 0;
  mutable std::once_flag narrowOnce_;
  mutable std::shared_ptr<const codegen::CpuKernel> narrow_;
};

}  // namespace

bool hasLauncher(c10::DeviceType device) {
  return device == c10::kCPU || device == c10::kCUDA;
}

std::unique_ptr<Launcher> makeLauncher(const kernel::Kernel& kernel, c10::DeviceType device, bool fastmath) {
  TORCH_INTERNAL_ASSERT(hasLauncher(device));
  if (device == c10::kCUDA) return makeCudaLauncher(kernel, fastmath);
  if (std::getenv("CFOPT_SIMULATE_CUDA") != nullptr) return makeSimulatedCudaLauncher(kernel, fastmath);
  return std::make_unique<CpuLauncher>(kernel, fastmath);
}

}  // namespace cfopt

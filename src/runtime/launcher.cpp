#include "runtime/launcher.h"

#include <ATen/detail/CUDAHooksInterface.h>

#include <atomic>
#include <chrono>
#include <mutex>

#include "cfopt/vmap.h"
#include "codegen/cpu.h"
#include "kernel/analysis/cost.h"
#include "runtime/cuda/launcher.h"
#include "runtime/process.h"
#include "runtime/result_memory.h"

namespace cfopt {
namespace {

/// A batch this small fits one vector, so the kernel's other interleaved vectors would only be idle work.
constexpr int kTinyBatch = 4;
/// A tiny batch that takes longer than this earns a second kernel of one vector.
constexpr std::chrono::microseconds kSlowTinyLaunch{15};

/// ATen gives a thread no fewer elements than this.
constexpr int64_t kAtenGrain = 32768;
/// With the same threads, a kernel is about this many times as fast as ATen's operators one by one.
constexpr int64_t kGainOverAten = 3;

using CpuCode = std::shared_ptr<const codegen::CpuKernel>;

CpuCode compileCpuCode(const std::shared_ptr<const kernel::Kernel>& kernel, const codegen::CpuOptions& options) {
  const auto code = std::make_shared<CpuCode>();
  runInterruptibly("compiling a kernel", [=] { *code = codegen::compileForCpu(*kernel, options); });
  return *code;
}

class CpuLauncher final : public Launcher {
 public:
  CpuLauncher(const kernel::Kernel& kernel, bool fastmath, bool isSingle)
      : kernel_(std::make_shared<kernel::Kernel>(kernel)),
        fastmath_(fastmath),
        wide_(compileCpuCode(kernel_, {.fastmath = fastmath, .isSingle = isSingle})) {}

  std::optional<int64_t> run(const Launch& launch) const override {
    const codegen::CpuKernel& code = codeFor(launch.samples);
    // The narrow kernel would add in another order.
    if (launch.samples > kTinyBatch || code.traits().samples == 1 || code.copiesOfSums(launch.samples) > 0)
      return runOn(code, launch);
    if (slowTinyLaunches_ >= kSlowLaunchesBeforeNarrow)
      return runOn(compileOnce(narrow_, {.fastmath = fastmath_, .lanes = kTinyBatch}), launch);
    const auto start = std::chrono::steady_clock::now();
    const std::optional<int64_t> failed = runOn(code, launch);
    slowTinyLaunches_ = std::chrono::steady_clock::now() - start > kSlowTinyLaunch ? slowTinyLaunches_ + 1 : 0;
    return failed;
  }

  int64_t copiesOfSums(int64_t samples) const override { return codeFor(samples).copiesOfSums(samples); }
  bool leavesThreadsIdle(int64_t samples) const override {
    return leavesWorkersIdle(wide_->traits().bulkTrips, samples, threadCount());
  }
  Pace pace() const override { return {wide_->traits().samples, wide_->traits().sampleCost / kernel::kAssumedTrips}; }
  std::string explanation() const override { return wide_->explanation(); }

 private:
  static constexpr int kSlowLaunchesBeforeNarrow = 3;  // In a row, since the first is slow for any kernel.

  struct LaterKernel {
    std::once_flag once;
    CpuCode code;
  };

  const codegen::CpuKernel& compileOnce(LaterKernel& later, const codegen::CpuOptions& options) const {
    std::call_once(later.once, [&] { later.code = compileCpuCode(kernel_, options); });
    return *later.code;
  }

  /// By the batch's size alone, since the two add the terms of a gradient in another order.
  const codegen::CpuKernel& codeFor(int64_t samples) const {
    if (samples == 0 || samples >= wide_->traits().fewestSamples) return *wide_;
    return compileOnce(spread_, {.fastmath = fastmath_, .spreadElements = true});
  }

  static std::optional<int64_t> runOn(const codegen::CpuKernel& code, const Launch& launch) {
    const codegen::Outcome outcome = code.run({.buffers = launch.buffers,
                                               .sampleStrides = launch.sampleStrides,
                                               .samples = launch.samples,
                                               .threads = threadCount(),
                                               .parallel = runOnThreads,
                                               .interrupted = isInterrupted,
                                               .allocate = takeMemory,
                                               .release = giveMemoryBack});
    if (outcome.interrupted) throw Interrupted();
    return outcome.failedSample;
  }

  std::shared_ptr<const kernel::Kernel> kernel_;
  bool fastmath_;
  CpuCode wide_;
  mutable std::atomic<int> slowTinyLaunches_ = 0;
  mutable LaterKernel narrow_, spread_;
};

}  // namespace

bool leavesWorkersIdle(int64_t elements, int64_t samples, int64_t workers) {
  return samples > 0 && std::min(elements / kAtenGrain, workers / samples) > kGainOverAten;
}

bool hasLauncher(c10::DeviceType device) {
  // A PyTorch for AMD's GPUs calls them CUDA too.
  return device == c10::kCPU || (device == c10::kCUDA && !at::detail::getCUDAHooks().hasROCM());
}

std::unique_ptr<Launcher> makeLauncher(const kernel::Kernel& kernel, c10::DeviceType device, bool fastmath,
                                       bool isSingle) {
  TORCH_INTERNAL_ASSERT(hasLauncher(device));
  if (device == c10::kCUDA) return makeCudaLauncher(kernel, fastmath);
  if (std::getenv("CFOPT_SIMULATE_CUDA") != nullptr) return makeSimulatedCudaLauncher(kernel, fastmath);
  return std::make_unique<CpuLauncher>(kernel, fastmath, isSingle);
}

}  // namespace cfopt

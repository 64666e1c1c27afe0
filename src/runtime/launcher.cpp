#include "runtime/launcher.h"

#include "cfopt/vmap.h"
#include "codegen/cpu.h"
#include "runtime/cuda/launcher.h"
#include "runtime/process.h"

namespace cfopt {
namespace {

class CpuLauncher final : public Launcher {
 public:
  CpuLauncher(const kernel::Kernel& kernel, bool fastmath)
      : code_(codegen::compileForCpu(kernel, {.fastmath = fastmath})) {}

  std::optional<int64_t> run(const Launch& launch) const override {
    const codegen::Outcome outcome = code_->run({.buffers = launch.buffers,
                                                 .sampleStrides = launch.sampleStrides,
                                                 .samples = launch.samples,
                                                 .threads = threadCount(),
                                                 .parallel = runOnThreads,
                                                 .interrupted = isInterrupted});
    if (outcome.interrupted) throw Interrupted();
    return outcome.failedSample;
  }

  std::string explanation() const override { return code_->explanation(); }

 private:
  std::shared_ptr<const codegen::CpuKernel> code_;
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

// Kernels as PTX, one sample to a thread. runtime/cuda/driver.h launches it.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "kernel/ir.h"

namespace cfopt::codegen {

/// One for each thread of a warp, so that their atomic additions do not meet. With a stride of 0, one copy serves.
inline constexpr int64_t kCudaCopiesOfSums = 32;

struct CudaOptions {
  /// The oldest GPU to run on. A driver compiles the PTX for the one it has.
  std::string architecture = "sm_75";
  bool fastmath = false;
  std::string name = "cfopt_kernel";
  /// More folders that may hold nvvm/libdevice.
  std::vector<std::filesystem::path> toolkits;
  /// Overrides the cost model on whether threads take new samples while their neighbours are still in a loop.
  std::optional<bool> refills;
};

struct CudaProgram {
  std::string ptx;
  std::string explanation;  // The decisions taken, one to a line.
};

/// Optimises and compiles `kernel`, or finds it in the cache. Throws Error if it needs libdevice and there is none.
CudaProgram compileForCuda(const kernel::Kernel& kernel, const CudaOptions& options = {});

/// The LLVM IR that the PTX is made from.
std::string emitCudaLlvm(const kernel::Kernel& kernel, const CudaOptions& options = {});

/// For tests without a GPU: an object file in which the device's code runs on this machine, thread after thread, with
/// the C library for libdevice. It defines `void cfopt_simulate(int blocks, int threads, void** parameters)`.
std::string emitCudaSimulation(const kernel::Kernel& kernel, const CudaOptions& options = {});

/// That object file, loaded.
class CudaSimulation {
 public:
  explicit CudaSimulation(const kernel::Kernel& kernel, const CudaOptions& options = {});

  /// Gives the lowest sample that failed a Check. The buffers are in the host's memory.
  std::optional<int64_t> run(std::span<void* const> buffers, std::span<const int64_t> sampleStrides,
                             int64_t samples) const;
  const std::string& explanation() const { return explanation_; }

 private:
  std::shared_ptr<void> function_;
  int64_t scratchBytes_;
  std::string explanation_;
};

}  // namespace cfopt::codegen

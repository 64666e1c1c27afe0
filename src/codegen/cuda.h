// Kernels as PTX, with a thread or a block for each sample. runtime/cuda/driver.h launches it.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "kernel/ir.h"

namespace cfopt::codegen {

/// A batch of no more samples leaves a GPU mostly idle, if each has one thread.
inline constexpr int64_t kFewSamplesForCuda = 4096;

struct CudaOptions {
  /// The oldest GPU to run on. A driver compiles the PTX for the one it has.
  std::string architecture = "sm_75";
  bool fastmath = false;
  std::string name = "cfopt_kernel";
  /// More folders that may hold nvvm/libdevice.
  std::vector<std::filesystem::path> toolkits;
  /// Overrides the cost model on whether threads take new samples while their neighbours are still in a loop.
  std::optional<bool> refills;
  /// Overrides it on whether a sample gets a block.
  std::optional<bool> spreads;
  /// It is meant for batches of up to kFewSamplesForCuda. It serves any.
  bool hasFewSamples = false;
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
/// the C library for libdevice. It defines `void cfopt_simulate(int blocks, int threads, void** parameters)`, which
/// takes the threads that the PTX's first line names.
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
  int threads_;
  int64_t scratchBytes_;
  std::string explanation_;
};

}  // namespace cfopt::codegen

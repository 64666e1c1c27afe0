// Kernels as x86-64 code. A SIMD lane holds a sample, or an element of a large one.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "kernel/ir.h"

namespace cfopt::codegen {

struct CpuOptions {
  std::string cpu;        // As LLVM names it, such as "skylake-avx512". Empty for this machine.
  bool fastmath = false;  // Allows fused products and reciprocals.
  bool isSingle = false;  // Each launch has one sample.

  // Overrides of the cost model, for tests and measurements.
  int lanes = 0;        // Samples in flight on a thread, rounded up to whole vectors. 1 gives scalar code.
  int vectorBytes = 0;  // 16, 32 or 64.
  std::optional<bool> maskRegisters;   // Masks as bits, as on AVX-512.
  std::optional<bool> packSurvivors;   // Refill the lanes of a loop whose trip counts diverge.
  std::optional<bool> spreadElements;  // One sample at a time, with the trips of its element loops in the lanes.
};

/// What the cost model says of a kernel.
struct CpuTraits {
  int samples = 1;        // In flight on a thread.
  double sampleCost = 0;  // The likely vector instructions for each.
  /// A smaller batch than this is faster with `spreadElements`.
  int fewestSamples = 0;
  /// The trips of the element loops that take nearly all the time, or 0. Threads could share those.
  int64_t bulkTrips = 0;
};

struct CpuLaunch {
  /// One for each buffer that is not Private, in order. Strides count elements; those the kernel knows are not read.
  std::span<void* const> buffers;
  std::span<const int64_t> sampleStrides;
  int64_t samples = 0;

  int threads = 1;
  /// Calls `work` up to `count` times, on as many threads, one of which should be the calling one, and waits for them.
  /// Not used for a batch that is too small to share.
  std::function<void(int count, const std::function<void()>& work)> parallel;
  /// Asked now and then during a long launch, on the launching thread only. True ends the launch. It must not throw.
  std::function<bool()> interrupted;
  /// For a thread's scratch memory, if that is large. As malloc and free.
  void* (*allocate)(size_t bytes) = std::malloc;
  void (*release)(void* memory) = std::free;
};

struct Outcome {
  std::optional<int64_t> failedSample;  // The lowest sample that failed a Check.
  bool interrupted = false;
};

/// Machine code in this process. Several threads may run it at once.
class CpuKernel {
 public:
  /// Loads the `object` file that was compiled from `kernel`, given the `notes` that were cached with it.
  CpuKernel(const kernel::Kernel& kernel, const std::string& object, const std::string& notes);

  Outcome run(const CpuLaunch& launch) const;
  /// The copies of each Sum that a launch needs. Each gets a fixed share of the batch, whatever the threads do, so that
  /// the sums are the same on every run.
  int64_t copiesOfSums(int64_t samples) const;
  const CpuTraits& traits() const { return traits_; }
  /// The decisions taken, one to a line.
  const std::string& explanation() const { return explanation_; }

 private:
  std::vector<void*> buffersFrom(int64_t sample, int64_t copy, const CpuLaunch& launch) const;
  double vectorCost() const;
  /// Gives the final Control::stop.
  int64_t runTeam(const CpuLaunch& launch, int64_t first, int64_t samples) const;

  std::vector<kernel::Buffer> buffers_;
  std::shared_ptr<void> entry_;
  CpuTraits traits_;
  std::string explanation_;
};

/// Optimises and compiles `kernel`, or finds it in the cache. CFOPT_CACHE_DIR moves the cache; empty, it disables it.
std::shared_ptr<const CpuKernel> compileForCpu(const kernel::Kernel& kernel, const CpuOptions& options = {});

enum class CpuFormat : uint8_t { Llvm, Assembly, Object };

/// The kernel as a C function called `name`, which needs only the C library. Throws Error for an unknown CPU.
std::string emitForCpu(const kernel::Kernel& kernel, CpuFormat format, const std::string& name,
                       const CpuOptions& options = {});

/// The C declaration of that function.
std::string emitCHeader(const kernel::Kernel& kernel, const std::string& name);

}  // namespace cfopt::codegen

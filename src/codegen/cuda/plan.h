// The cost model of the CUDA back end.
#pragma once

#include <set>

#include "codegen/cuda.h"
#include "codegen/cuda/spreading.h"

namespace cfopt::codegen {

/// It points into its kernel, so it is moved and never copied.
struct DevicePlan {
  enum class Space : uint8_t {
    Caller,         // The caller's memory.
    Parameter,      // The launch's parameters.
    Thread,         // Registers, or local memory.
    ThreadScratch,  // Global memory that the launch provides, interleaved by thread.
    Block,          // Shared memory.
    BlockScratch,   // Global memory that the launch provides, a stretch for each block.
    Rows,           // Shared memory, with a row for each thread. The block moves all rows in and out together.
  };

  kernel::Kernel kernel;
  int threads = 128;  // In a block.
  /// With it a block has one sample at a time, and without it a thread has.
  std::optional<Spreading> spreading;

  /// For each buffer. Outside the caller's memory, a Shared one is a copy, and a Sum is a part of the whole.
  std::vector<Space> spaces;
  int64_t scratchBytes = 0;  // For each thread.

  /// The positions in the kernel's body of the instructions that run once, before the samples.
  std::set<size_t> setup;
  /// Whether one thread runs them for its block.
  bool sharesSetup = false;

  /// Which top-level loop is left every `tripsInRound` trips, so that threads that have ended it take new samples.
  std::optional<int> refilledLoop;
  int64_t tripsInRound = 0;

  bool checks = false;
  std::string explanation;

  static bool belongsToThread(Space space) { return space == Space::Thread || space == Space::ThreadScratch; }
  int samplesInBlock() const { return spreading ? 1 : threads; }
  bool uses(Space space) const { return std::ranges::count(spaces, space) > 0; }
  /// Whether the blocks end by adding their parts of the Sums to the caller's.
  bool hasPartialSums() const;
  /// Whether a block has work of its own, and so should run many samples.
  bool isPersistent() const;
};

/// What a block may use of its 48 KiB of shared memory, beside that for reductions and for the numbers of its samples.
inline constexpr int64_t kMostBlockBytes = 36 << 10;

DevicePlan planForCuda(const kernel::Kernel& kernel, const CudaOptions& options);

}  // namespace cfopt::codegen

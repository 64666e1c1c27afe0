// The cost model of the CUDA back end.
#pragma once

#include <set>

#include "codegen/cuda.h"

namespace cfopt::codegen {

inline constexpr int kThreadsInBlock = 128;

struct DevicePlan {
  enum class Space : uint8_t {
    Global,   // The caller's memory.
    Block,    // Shared memory: a copy of a Shared buffer, or a Private one that the setup writes.
    Thread,   // Registers, or local memory.
    Scratch,  // Global memory that the launch provides, interleaved by thread.
  };

  kernel::Kernel kernel;
  std::vector<Space> spaces;  // For each buffer.
  int64_t scratchBytes = 0;   // For each thread.

  /// The positions in the kernel's body of the instructions that run once, before the samples.
  std::set<size_t> setup;
  /// Whether one thread runs them for its block.
  bool sharesSetup = false;

  /// Which top-level loop is left every `tripsInRound` trips, so that threads that have ended it take new samples.
  std::optional<int> refilledLoop;
  int64_t tripsInRound = 0;

  bool checks = false;
  std::string explanation;

  /// Whether a block has work of its own, and so should run many samples for each thread.
  bool isPersistent() const;
};

DevicePlan planForCuda(const kernel::Kernel& kernel, const CudaOptions& options);

}  // namespace cfopt::codegen

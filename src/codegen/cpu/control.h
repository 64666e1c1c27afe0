// What the generated entry function and its callers agree on.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace cfopt::codegen {

/// Shared by the threads of one launch.
struct Control {
  int64_t samples;
  int64_t chunk;              // The samples that a thread takes at once.
  void (*poll)(Control*);     // Called now and then, unless null.
  void* (*allocate)(size_t);  // For large scratch memory.
  void (*release)(void*);
  /// Samples from this one on are abandoned. It starts at `samples` and only falls.
  std::atomic<int64_t> stop;
  alignas(64) std::atomic<int64_t> next;  // The first sample that no thread has taken.
};

inline constexpr int64_t kStopForInterrupt = -1;
inline constexpr int64_t kStopForMemory = -2;
/// Generated code numbers samples with an I32, so a larger batch takes several launches.
inline constexpr int64_t kMostSamplesInLaunch = int64_t{1} << 30;

/// Each thread calls it once.
using Entry = void (*)(void* const* buffers, const int64_t* sampleStrides, Control* control);
inline constexpr const char* kEntryName = "cfopt_entry";

}  // namespace cfopt::codegen

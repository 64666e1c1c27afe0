// What a launch passes to the device function. runtime/cuda/driver.c is the other side.
#pragma once

#include <cstdint>

namespace cfopt::codegen {

/// A pointer and a sample stride follow for each buffer that is not Private. If those are too many, a pointer to a
/// table of them follows instead.
enum DeviceParameter : uint8_t { kSampleCount, kCounters, kScratch, kFirstBuffer };
/// They fill the 4 KiB that every driver allows.
inline constexpr size_t kMostBuffersInParameters = 250;

/// The two unsigned 64-bit words at kCounters, which start as all ones.
enum DeviceCounter : uint8_t { kLowestFailure, kLastTaken };

}  // namespace cfopt::codegen

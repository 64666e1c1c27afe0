// The memory of one launch, for comparing back ends with the reference interpreter.
#pragma once

#include <cstring>
#include <string>
#include <vector>

#include "kernel/ir.h"

namespace cfopt::testing {

struct Batch {
  /// Zeroed, for the buffers of `kernel` that are not Private. A stride that the kernel leaves open has gaps.
  Batch(const kernel::Kernel& kernel, int64_t sampleCount);

  std::vector<void*> pointers();

  template <class T>
  T& at(size_t buffer, int64_t sample, int64_t offset = 0) {
    return reinterpret_cast<T*>(bytes[buffer].data())[sample * strides[buffer] + offset];
  }

  int64_t samples;
  std::vector<kernel::Buffer> buffers;
  std::vector<int64_t> strides;
  std::vector<std::vector<uint8_t>> bytes;
};

/// Empty if the two agree on what a launch promises, given the first sample that failed. All NaNs are alike.
std::string firstDifference(const Batch& expected, const Batch& actual, std::optional<int64_t> failedSample);

}  // namespace cfopt::testing

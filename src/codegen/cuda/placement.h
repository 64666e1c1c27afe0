// Where each buffer of a kernel lies on the GPU.
#pragma once

#include "codegen/cuda/plan.h"

namespace cfopt::codegen {

int64_t alignedBytesOf(const kernel::Buffer& buffer);
/// The shared memory for the rows of all of a block's threads.
int64_t bytesOfRows(const kernel::Buffer& buffer, int threads);
/// The buffers of which each sample has a row that it uses most of.
std::set<int> findRows(const kernel::BatchFacts& facts);

/// Places the buffers that are still in the caller's memory, with so much shared memory left.
void placeBuffers(DevicePlan& plan, const kernel::BatchFacts& facts, int64_t blockBytes);

/// Odd, so that the rows of a warp's threads start in different banks of shared memory.
inline int64_t pitchOfRow(const kernel::Buffer& buffer) {
  return buffer.size | 1;
}

/// Where threads stride over shared memory, it has a gap after each run of this many elements, for the same reason.
inline constexpr int64_t kBanks = 32;

}  // namespace cfopt::codegen

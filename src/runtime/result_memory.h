// Memory for the results of kernels. Faulting in a large new result can take longer than computing it, so on the CPU
// the memory of the last few that were freed is used again.
#pragma once

#include <ATen/core/Tensor.h>

namespace cfopt {

/// As at::empty.
at::Tensor emptyResult(at::IntArrayRef sizes, at::ScalarType dtype, c10::Device device);

/// As malloc and free, for a kernel's large scratch memory.
void* takeMemory(size_t bytes) noexcept;
void giveMemoryBack(void* memory) noexcept;

/// Frees what is kept, and gives its size in bytes.
size_t releaseResultMemory();

}  // namespace cfopt

#pragma once

#include <thread>

#include "../kernel/batch.h"
#include "codegen/cpu.h"

namespace cfopt::testing {

inline void onThreads(int count, const std::function<void()>& work) {
  std::vector<std::jthread> others;
  for (int i = 1; i < count; ++i) others.emplace_back(work);
  work();
}

inline codegen::Outcome runOnCpu(const kernel::Kernel& kernel, Batch& batch, const codegen::CpuOptions& options = {},
                                 std::function<bool()> interrupted = {}) {
  const std::vector<void*> pointers = batch.pointers();
  return compileForCpu(kernel, options)
      ->run({pointers, batch.strides, batch.samples, 2, onThreads, std::move(interrupted)});
}

}  // namespace cfopt::testing

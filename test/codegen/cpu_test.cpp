#include <gtest/gtest.h>

#include "../kernel/random_kernel.h"
#include "run_on_cpu.h"

namespace cfopt::testing {
namespace {

TEST(Cpu, AgreesWithTheInterpreterInEveryConfiguration) {
  // 64-byte vectors with mask registers take the paths of AVX-512 on any machine.
  const std::vector<codegen::CpuOptions> configurations{
      {},
      {.packSurvivors = true},
      {.lanes = 1},
      {.lanes = 16, .vectorBytes = 64, .maskRegisters = true, .packSurvivors = true},
      {.lanes = 24, .vectorBytes = 32, .maskRegisters = false, .packSurvivors = true},
      {.lanes = 8, .packSurvivors = false},
      {.cpu = "x86-64", .lanes = 4, .packSurvivors = true},
  };
  expectAgreementOnRandomKernels(140, [&](const kernel::Kernel& kernel, Batch& batch, uint64_t seed) {
    return runOnCpu(kernel, batch, configurations[seed % configurations.size()]).failedSample;
  });
}

}  // namespace
}  // namespace cfopt::testing

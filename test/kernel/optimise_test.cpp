#include "kernel/optimise.h"

#include <gtest/gtest.h>

#include "interpreter.h"
#include "random_kernel.h"

namespace cfopt::testing {
namespace {

TEST(Optimise, KeepsTheMeaningOfRandomKernels) {
  expectAgreementOnRandomKernels(
      300, [](const kernel::Kernel& kernel, Batch& batch, uint64_t) { return interpret(optimise(kernel), batch); });
}

}  // namespace
}  // namespace cfopt::testing

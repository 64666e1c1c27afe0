#include "support/per_process.h"

#include <gtest/gtest.h>

#include <mutex>

namespace cfopt::testing {
namespace {

TEST(PerProcess, GivesAForkedChildALockThatIsFree) {
  auto& parents = perProcess<std::mutex>();
  const std::lock_guard held(parents);
  EXPECT_EQ(&perProcess<std::mutex>(), &parents);
  EXPECT_EXIT(_exit(perProcess<std::mutex>().try_lock() ? 0 : 1), ::testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace cfopt::testing

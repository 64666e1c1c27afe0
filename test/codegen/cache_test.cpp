#include "codegen/cache.h"

#include <gtest/gtest.h>

#include <atomic>

#include "../kernel/small_kernels.h"
#include "run_on_cpu.h"
#include "scratch_folder.h"
#include "test/fuzz/mutate.h"

namespace cfopt::testing {
namespace {

class Cache : public ::testing::Test {
 protected:
  /// Gives whether it had to build.
  bool builds(const std::string& description) const {
    bool built = false;
    const codegen::Artifact artifact = codegen::throughDiskCache(codegen::cacheKey(description), [&] {
      built = true;
      return codegen::Artifact{code_ + description, "some\nnotes"};
    });
    EXPECT_EQ(artifact.code, code_ + description);
    EXPECT_EQ(artifact.notes, "some\nnotes");
    return built;
  }
  static std::string fileOf(const std::string& description) { return codegen::cacheKey(description) + ".kernel"; }

  const std::string code_{"co\0de\n", 6};
  ScratchFolder folder_;
  ScopedVariable variable_{"CFOPT_CACHE_DIR", folder_.path};
};

TEST_F(Cache, BuildsEachEntryOnce) {
  EXPECT_TRUE(builds("a"));
  EXPECT_TRUE(builds("b"));
  EXPECT_FALSE(builds("a"));
}

TEST_F(Cache, RebuildsADamagedEntry) {
  builds("a");
  builds("b");
  const std::string whole = folder_.read(fileOf("a"));
  for (const std::string& damaged : {std::string(), whole.substr(0, whole.size() - 1), whole + "x",
                                     "X" + whole.substr(1), folder_.read(fileOf("b"))}) {
    folder_.write(fileOf("a"), damaged);
    EXPECT_TRUE(builds("a"));
    EXPECT_FALSE(builds("a"));
  }
}

TEST_F(Cache, TrustsNoMutationOfAnEntry) {
  builds("a");
  const std::string whole = folder_.read(fileOf("a"));
  test::fuzz(whole, [&](const std::string& mutant) {
    folder_.write(fileOf("a"), mutant);
    EXPECT_EQ(builds("a"), mutant != whole);
  });
}

TEST_F(Cache, WorksWithoutAFolderToWriteTo) {
  folder_.write("file", "");
  for (const std::string& place : {std::string(), (folder_.path / "file/below").string()}) {
    const ScopedVariable moved("CFOPT_CACHE_DIR", place);
    EXPECT_TRUE(builds("a"));
    EXPECT_TRUE(builds("a"));
  }
}

TEST_F(Cache, ServesThreadsThatCompileTheSameKernels) {
  std::atomic<int> right = 0;
  onThreads(4, [&] {
    for (int factor = 101; factor < 104; ++factor) {
      Sketch sketch;
      const kernel::Kernel kernel = sketch.giving(sketch.apply(Op::Add, sketch.x, sketch.number(factor)));
      Batch batch(kernel, 1);
      runOnCpu(kernel, batch);
      right += batch.at<float>(1, 0) == static_cast<float>(factor) ? 1 : 0;
    }
  });
  EXPECT_EQ(right, 12);
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder_.path), {}), 3);
}

}  // namespace
}  // namespace cfopt::testing

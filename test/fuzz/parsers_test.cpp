// Each parser reads a damaged input or refuses it with Error. Those of regions and the cache are beside their own
// tests.
#include <gtest/gtest.h>
#include <torch/csrc/jit/serialization/pickle.h>

#include "archive/storage_devices.h"
#include "lint/baseline.h"
#include "lint/settings.h"
#include "support/files.h"
#include "test/codegen/scratch_folder.h"
#include "test/fuzz/mutate.h"
#include "tools/cf-opt/spec.h"

namespace cfopt::test {
namespace {

void expectBothOutcomes(FuzzCounts counts) {
  EXPECT_GT(counts.read, 0);
  EXPECT_GT(counts.refused, 0);
}

std::string storedLintFile(const std::string& name) {
  return readFile(std::filesystem::path(CFOPT_TESTS) / "lint/stored" / name);
}

TEST(Fuzz, Spec) {
  expectBothOutcomes(fuzz("f32[8,2], i64[],0.5,none,true,bf16[0,3],-7", tool::parseSpec));
}

TEST(Fuzz, InDims) {
  expectBothOutcomes(fuzz("0,none, -1,2", tool::parseInDims));
}

TEST(Fuzz, Baseline) {
  const testing::ScratchFolder folder;
  expectBothOutcomes(fuzz(storedLintFile("baseline-v1.json"), [&](const std::string& text) {
    folder.write("known.json", text);
    linter::Run run;
    linter::applyBaseline(folder.path / "known.json", run, linter::Repository(folder.path));
  }));
}

TEST(Fuzz, Settings) {
  const testing::ScratchFolder folder;
  expectBothOutcomes(fuzz(storedLintFile("settings-v1.toml"), [&](const std::string& text) {
    folder.write("cf-opt.toml", text);
    linter::readSettings(folder.path / "cf-opt.toml");
  }));
}

TEST(Fuzz, StorageDevices) {
  std::string pickle;
  torch::jit::Pickler pickler([&](const char* bytes, size_t count) { pickle.append(bytes, count); });
  pickler.protocol();
  pickler.pushIValue(c10::ivalue::Tuple::create(
      {at::ones({300}), "Q", 0.5, int64_t{'Q'} << 40, at::ones({2}, at::kLong), at::ones({70'000}, at::kMeta)}));
  pickler.stop();
  const std::map<std::string, std::string> devices{{"0", "cpu"}, {"1", "cpu"}, {"2", "meta"}};
  EXPECT_EQ(storageDevices(pickle), devices);
  fuzz(pickle,
       [](const std::string& bytes) { EXPECT_LE(storageDevices(bytes).size(), std::ranges::count(bytes, 'Q')); });
}

}  // namespace
}  // namespace cfopt::test

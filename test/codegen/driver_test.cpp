#include "runtime/cuda/driver.h"

#include <gmock/gmock.h>

#include "../kernel/small_kernels.h"
#include "codegen/cuda.h"
#include "mock_driver.h"
#include "scratch_folder.h"

namespace cfopt::testing {
namespace {

class Driver : public ::testing::Test {
 protected:
  void SetUp() override { mockDriver = {}; }

  static cfopt_cuda_kernel* load(const std::function<Value(Sketch&)>& body, int device = 0, bool spreads = false) {
    Sketch sketch;
    cfopt_cuda_kernel* kernel =
        cfopt_cuda_load(codegen::compileForCuda(sketch.giving(body(sketch)), {.spreads = spreads}).ptx.c_str(), device);
    mockDriver.calls[0] = 0;
    return kernel;
  }
  static Value plain(Sketch& sketch) { return sketch.x; }
  static Value checking(Sketch& sketch) {
    sketch.check(sketch.apply(Op::Eq, sketch.x, sketch.x));
    return sketch.x;
  }

  int64_t launch(const cfopt_cuda_kernel* kernel, int64_t samples) {
    const std::array buffers{reinterpret_cast<void*>(0x1000), reinterpret_cast<void*>(0x2000)};
    const std::array<int64_t, 2> strides{5, 6};
    return cfopt_cuda_launch(kernel, 2, buffers.data(), strides.data(), samples, workspace_.data(),
                             reinterpret_cast<void*>(77));
  }

  std::array<int64_t, 2> workspace_{};
  ScopedVariable driver_{"CFOPT_CUDA_DRIVER", CFOPT_MOCK_DRIVER};
};

TEST_F(Driver, QueuesAKernelThatCannotRaiseAndDoesNothingElse) {
  const cfopt_cuda_kernel* kernel = load(plain, 1);
  mockDriver.parameterCount = 7;
  mockDriver.capturing = 1;
  EXPECT_EQ(cfopt_cuda_workspace_bytes(kernel, 1000), 0);
  EXPECT_EQ(launch(kernel, 1000), CFOPT_CUDA_DONE);
  EXPECT_STREQ(mockDriver.calls, "push 1\nlaunch 8 x 128 on 77\npop 0\n");
  EXPECT_EQ(mockDriver.parameters[0], 1000);
  EXPECT_THAT(std::span(mockDriver.parameters).subspan(3, 4), ::testing::ElementsAre(0x1000, 5, 0x2000, 6));
}

TEST_F(Driver, LaunchesNothingForAnEmptyBatch) {
  EXPECT_EQ(launch(load(checking), 0), CFOPT_CUDA_DONE);
  EXPECT_STREQ(mockDriver.calls, "");
}

TEST_F(Driver, TakesBatchesPastTwoToThe31) {
  const cfopt_cuda_kernel* kernel = load(plain);
  mockDriver.parameterCount = 1;
  launch(kernel, (int64_t{1} << 32) + 1);
  EXPECT_EQ(mockDriver.parameters[0], (int64_t{1} << 32) + 1);
  EXPECT_THAT(mockDriver.calls, ::testing::HasSubstr("launch 33554433 x 128"));
  EXPECT_EQ(launch(kernel, int64_t{1} << 40), CFOPT_CUDA_DONE);
  EXPECT_THAT(mockDriver.calls, ::testing::HasSubstr("launch 2147483647 x 128"));
}

TEST_F(Driver, FillsTheDeviceOnceWhenThreadsTakeNewSamples) {
  EXPECT_EQ(launch(load([](Sketch& sketch) { return sketch.countDown(sketch.x); }), 1'000'000), CFOPT_CUDA_DONE);
  EXPECT_STREQ(mockDriver.calls, "push 0\nset 16 on 77\nlaunch 40 x 128 on 77\npop 0\n");
}

TEST_F(Driver, BoundsTheScratchMemory) {
  const cfopt_cuda_kernel* kernel = load([](Sketch& sketch) { return sketch.throughArray(1 << 16); });
  EXPECT_EQ(cfopt_cuda_workspace_bytes(kernel, 1), 256 + (128 << 18));
  EXPECT_EQ(cfopt_cuda_workspace_bytes(kernel, 1 << 30), 256 + (256 << 20));
}

TEST_F(Driver, GivesEachLargeSampleABlock) {
  EXPECT_EQ(launch(load([](Sketch& sketch) { return sketch.throughArray(32); }, 0, true), 1000), CFOPT_CUDA_DONE);
  EXPECT_STREQ(mockDriver.calls, "push 0\nlaunch 1000 x 32 on 77\npop 0\n");
}

TEST_F(Driver, LaunchesThePtxOfTheFirstFormat) {
  std::ostringstream text;
  text << std::ifstream(CFOPT_TESTS "/codegen/stored/halve_v1.ptx").rdbuf();
  const cfopt_cuda_kernel* kernel = cfopt_cuda_load(text.str().c_str(), 0);
  ASSERT_NE(kernel, nullptr) << cfopt_cuda_error();
  EXPECT_EQ(launch(kernel, 1000), CFOPT_CUDA_DONE);
  EXPECT_THAT(mockDriver.calls, ::testing::HasSubstr("launch 8 x 128"));
}

TEST_F(Driver, SendsATableOfManyBuffersButNotInACapture) {
  constexpr int kBuffers = 251;
  Sketch sketch;
  for (int i = 2; i < kBuffers; ++i) sketch.array(1, kernel::Buffer::Role::Input);
  const cfopt_cuda_kernel* kernel = cfopt_cuda_load(codegen::compileForCuda(sketch.giving(sketch.x)).ptx.c_str(), 0);
  const std::vector buffers(kBuffers, reinterpret_cast<void*>(0x1000));
  std::vector<int64_t> strides(kBuffers, 5), workspace(cfopt_cuda_workspace_bytes(kernel, 1) / sizeof(int64_t));
  const auto run = [&] {
    return cfopt_cuda_launch(kernel, kBuffers, buffers.data(), strides.data(), 1, workspace.data(), nullptr);
  };
  EXPECT_EQ(run(), CFOPT_CUDA_DONE);
  EXPECT_EQ(std::ranges::count(workspace, 0x1000), kBuffers);
  mockDriver.capturing = 1;
  EXPECT_EQ(run(), CFOPT_CUDA_FAILED);
  EXPECT_THAT(cfopt_cuda_error(), ::testing::HasSubstr("more than 250 tensors"));
}

TEST_F(Driver, WaitsForAKernelThatCanRaise) {
  const cfopt_cuda_kernel* kernel = load(checking);
  EXPECT_EQ(launch(kernel, 10), CFOPT_CUDA_DONE);
  EXPECT_STREQ(mockDriver.calls,
               "push 0\ncapturing on 77\nset 16 on 77\nlaunch 1 x 128 on 77\ncopy 8 on 77\nwait on 77\npop 0\n");
  mockDriver.failingSample = 3'000'000'000;
  EXPECT_EQ(launch(kernel, 4'000'000'000), 3'000'000'000);
  mockDriver.capturing = 1;
  EXPECT_EQ(launch(kernel, 10), CFOPT_CUDA_FAILED);
  EXPECT_THAT(cfopt_cuda_error(), ::testing::HasSubstr("a CUDA graph cannot capture it"));
}

TEST_F(Driver, ReportsEachErrorAndLeavesTheContext) {
  for (const char* step : {"init", "device", "retain", "push", "load", "function", "attribute", "occupancy"}) {
    mockDriver.failing = step;
    EXPECT_EQ(load(plain), nullptr) << step;
    EXPECT_THAT(cfopt_cuda_error(), ::testing::HasSubstr("out of memory"));
    EXPECT_EQ(mockDriver.contextDepth, 0);
  }
  mockDriver.failing = nullptr;
  const cfopt_cuda_kernel* kernel = load(checking);
  for (const char* step : {"push", "capturing", "set", "launch", "copy", "wait"}) {
    mockDriver.failing = step;
    EXPECT_EQ(launch(kernel, 10), CFOPT_CUDA_FAILED) << step;
    EXPECT_EQ(mockDriver.contextDepth, 0);
  }
}

TEST_F(Driver, RefusesWhatDoesNotFit) {
  EXPECT_EQ(load(plain, 9), nullptr);
  EXPECT_EQ(cfopt_cuda_load(".version 7.0", 0), nullptr);
  EXPECT_THAT(cfopt_cuda_error(), ::testing::HasSubstr("emit it again"));
  EXPECT_EQ(
      cfopt_cuda_load("// cf-opt launch 1: name k buffers 2 threads 128 checks 0 refills 0 persistent 0 scratch 0", 0),
      nullptr);
  EXPECT_THAT(cfopt_cuda_error(), ::testing::HasSubstr("no entry in the PTX"));
  EXPECT_EQ(cfopt_cuda_launch(load(plain), 0, nullptr, nullptr, 1, nullptr, nullptr), CFOPT_CUDA_FAILED);
  EXPECT_THAT(cfopt_cuda_error(), ::testing::HasSubstr("takes 2 buffers"));
}

}  // namespace
}  // namespace cfopt::testing

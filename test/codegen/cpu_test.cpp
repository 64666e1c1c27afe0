#include <gmock/gmock.h>

#include <cmath>

#include "../kernel/random_kernel.h"
#include "../kernel/small_kernels.h"
#include "cfopt/error.h"
#include "run_on_cpu.h"
#include "scratch_folder.h"

namespace cfopt::testing {
namespace {

// 64-byte vectors with mask registers take the paths of AVX-512 on any machine.
const std::vector<codegen::CpuOptions> kConfigurations{
    {},
    {.packSurvivors = true},
    {.lanes = 1},
    {.lanes = 16, .vectorBytes = 64, .maskRegisters = true, .packSurvivors = true},
    {.lanes = 24, .vectorBytes = 32, .maskRegisters = false, .packSurvivors = true},
    {.lanes = 8, .packSurvivors = false},
    {.cpu = "x86-64", .lanes = 4, .packSurvivors = true},
    {.spreadElements = true},
    {.vectorBytes = 64, .maskRegisters = true, .spreadElements = true},
};

TEST(Cpu, AgreesWithTheInterpreterInEveryConfiguration) {
  expectAgreementOnRandomKernels(180, [&](const kernel::Kernel& kernel, Batch& batch, uint64_t seed) {
    return runOnCpu(kernel, batch, kConfigurations[seed % kConfigurations.size()]).failedSample;
  });
}

/// Counts down from x in step, and adds to a small and a large Sum at offsets of both kinds. It fails for x < 0.
kernel::Kernel summingKernel() {
  Sketch sketch;
  const int small = sketch.addBuffer({kernel::Buffer::Role::Sum, kernel::Storage::F32, 8});
  const int large = sketch.addBuffer({kernel::Buffer::Role::Sum, kernel::Storage::F32, 300});
  sketch.check(sketch.apply(Op::Le, sketch.number(0), sketch.x));
  const Value count = sketch.apply(Op::And, sketch.cast(Type::I64, sketch.x), sketch.index(7));
  const Value highest = sketch.highest(count), always = sketch.boolean(true);
  const Value step = sketch.beginLoop(highest, always)[0];
  const Value trip = sketch.apply(Op::Sub, sketch.apply(Op::Sub, highest, step), sketch.index(1));
  sketch.beginIf(sketch.apply(Op::Lt, trip, count));
  for (const int sum : {small, large}) {
    sketch.store(sum, trip, sketch.number(1));
    sketch.store(sum, count, sketch.x);
  }
  sketch.endIf();
  sketch.endLoop(always);
  return sketch.giving(sketch.x);
}

TEST(Cpu, AddsToSumsInEveryConfiguration) {
  const kernel::Kernel kernel = summingKernel();
  constexpr int kSamples = 20'003;
  for (const codegen::CpuOptions& options : kConfigurations) {
    Batch batch(kernel, kSamples);
    std::array<float, 8> wanted{};
    for (int i = 0; i < kSamples; ++i) {
      const int count = i * i % 7;
      batch.at<float>(0, i) = static_cast<float>(count);
      wanted.at(count) += static_cast<float>(count * count);
      for (int trip = 0; trip < count; ++trip) ++wanted.at(trip);
    }
    EXPECT_FALSE(runOnCpu(kernel, batch, options).failedSample);
    for (const int sum : {2, 3}) {
      std::array<float, 8> found{};
      for (int copy = 0; copy < kSamples; ++copy) {
        for (int offset = 0; offset < 8; ++offset) found.at(offset) += batch.at<float>(sum, copy, offset);
      }
      EXPECT_EQ(found, wanted);
    }
    batch.at<float>(0, 19'000) = batch.at<float>(0, 12'345) = -1;
    EXPECT_EQ(runOnCpu(kernel, batch, options).failedSample, 12'345);
  }
}

TEST(Cpu, AddsAProductFromBeforeARefilledLoop) {
  Sketch sketch;
  const int sum = sketch.array(1, kernel::Buffer::Role::Sum);
  const Value square = sketch.apply(Op::Mul, sketch.x, sketch.x), end = sketch.countDown(sketch.x);
  sketch.store(sum, sketch.index(0), square);
  const kernel::Kernel kernel = sketch.giving(end);
  constexpr int kSamples = 99;
  Batch batch(kernel, kSamples);
  for (int i = 0; i < kSamples; ++i) batch.at<float>(0, i) = static_cast<float>(i % 3);
  runOnCpu(kernel, batch, {.packSurvivors = true});
  float total = 0;
  for (int i = 0; i < kSamples; ++i) total += batch.at<float>(2, i);
  EXPECT_EQ(total, 5 * 33);
}

TEST(Cpu, AProductThatALaneDoesNotAddLeavesItsElementAlone) {
  Sketch sketch;
  const int sum = sketch.array(1, kernel::Buffer::Role::Sum), row = sketch.array(200);
  sketch.repeat(200, [&](Value i) { sketch.store(row, i, sketch.number(-0.0)); });
  sketch.beginIf(sketch.apply(Op::Lt, sketch.x, sketch.number(10)));
  sketch.repeat(200, [&](Value i) {
    sketch.store(row, i, sketch.apply(Op::Fma, sketch.x, sketch.cast(Type::F32, i), sketch.load(row, i)));
  });
  sketch.store(sum, sketch.index(0), sketch.apply(Op::Mul, sketch.x, sketch.x));
  sketch.endIf();
  const kernel::Kernel kernel = sketch.giving(sketch.load(row, sketch.index(7)));
  constexpr std::array kInputs{2.0F, INFINITY, NAN};
  constexpr int kSamples = 99;
  for (const codegen::CpuOptions& options : kConfigurations) {
    Batch batch(kernel, kSamples);
    for (int i = 0; i < kSamples; ++i) batch.at<float>(0, i) = kInputs.at(i % 3);
    runOnCpu(kernel, batch, options);
    float total = 0;
    for (int i = 0; i < kSamples; ++i) {
      EXPECT_EQ(batch.at<float>(1, i), i % 3 == 0 ? 14 : 0);
      EXPECT_EQ(std::signbit(batch.at<float>(1, i)), i % 3 != 0);
      total += batch.at<float>(2, i);
    }
    EXPECT_EQ(total, 4 * 33);
  }
}

const std::vector<codegen::CpuOptions> kLoopStrategies{{.lanes = 1}, {.packSurvivors = false}, {.packSurvivors = true}};

TEST(Cpu, EndsLoopsOfAnyLengthOnSeveralThreads) {
  Sketch sketch;
  const kernel::Kernel kernel = sketch.giving(sketch.countDown(sketch.x));
  for (const codegen::CpuOptions& options : kLoopStrategies) {
    for (const int samples : {0, 1, 20'001}) {
      Batch batch(kernel, samples);
      for (int i = 0; i < samples; ++i)
        batch.at<float>(0, i) = (i % 4000 == 0 ? 900'000 : i % 37) + 0.25F * (1 + i % 3);
      runOnCpu(kernel, batch, options);
      for (int i = 0; i < samples; ++i) ASSERT_EQ(batch.at<float>(1, i), 0.25F * (1 + i % 3) - 1) << i;
    }
  }
}

TEST(Cpu, AFailedSampleEndsItsOwnLoopsAndThoseAfterIt) {
  Sketch sketch;
  sketch.check(sketch.apply(Op::Lt, sketch.x, sketch.number(INFINITY)));
  const Value nested = sketch.iterate(
      sketch.x, [&](Value outer) { return sketch.apply(Op::Lt, sketch.number(0), outer); },
      [&](Value outer) {
        return sketch.apply(Op::Add, sketch.apply(Op::Sub, outer, sketch.number(1)), sketch.countDown(outer));
      });
  const kernel::Kernel kernel = sketch.giving(nested);
  Batch batch(kernel, 5000);
  for (int i = 0; i < batch.samples; ++i) batch.at<float>(0, i) = i < 777 ? 3 : 1e30F;
  batch.at<float>(0, 777) = INFINITY;
  for (const codegen::CpuOptions& options : kLoopStrategies)
    EXPECT_EQ(runOnCpu(kernel, batch, options).failedSample, 777);
}

TEST(Cpu, AnInterruptEndsAnEndlessLoopOnAnyThread) {
  Sketch sketch;
  const kernel::Kernel kernel = sketch.giving(sketch.countDown(sketch.x));
  const std::thread::id launcher = std::this_thread::get_id();
  for (const codegen::CpuOptions& options : kLoopStrategies) {
    for (const int endless : {0, 40'000, 99'999}) {
      Batch batch(kernel, 100'000);
      batch.at<float>(0, endless) = INFINITY;
      const auto interrupted = [&] {
        EXPECT_EQ(std::this_thread::get_id(), launcher);
        return true;
      };
      EXPECT_TRUE(runOnCpu(kernel, batch, options, interrupted).interrupted);
    }
  }
}

TEST(Cpu, ArraysLargerThanTheStackGoToTheHeap) {
  for (const int64_t size : {20'000, 4'000'000}) {
    Sketch sketch;
    const kernel::Kernel kernel = sketch.giving(sketch.throughArray(size));
    Batch batch(kernel, 11);
    for (int i = 0; i < batch.samples; ++i) batch.at<float>(0, i) = 1000 * i;
    runOnCpu(kernel, batch);
    for (int i = 0; i < batch.samples; ++i) EXPECT_EQ(batch.at<float>(1, i), 2000 * i);
  }
  Sketch sketch;
  EXPECT_THROW(codegen::compileForCpu(sketch.giving(sketch.throughArray(int64_t{1} << 60))), Error);
}

TEST(Cpu, TakesABatchPastTwoToThe30) {
  kernel::Builder build;
  const int input = build.addBuffer({kernel::Buffer::Role::Input, kernel::Storage::U8, 1, 1});
  build.check(build.apply(Op::Eq, build.load(input, build.integer(Type::I64, 0)), build.integer(Type::I32, 0)));
  constexpr int64_t kFailing = (int64_t{1} << 30) + 5;
  // Pages that are only read take no memory.
  const std::unique_ptr<uint8_t, decltype(&std::free)> memory(static_cast<uint8_t*>(std::calloc(kFailing + 9, 1)),
                                                              &std::free);
  memory.get()[kFailing] = 1;
  const std::array<void*, 1> buffers{memory.get()};
  const std::array<int64_t, 1> strides{1};
  EXPECT_EQ(codegen::compileForCpu(std::move(build).finish())->run({buffers, strides, kFailing + 9}).failedSample,
            kFailing);
}

TEST(Cpu, ContractsOnlyWithFastmath) {
  Sketch sketch;
  const kernel::Kernel kernel =
      sketch.giving(sketch.apply(Op::Sub, sketch.apply(Op::Mul, sketch.x, sketch.x), sketch.number(1)));
  Batch batch(kernel, 1);
  batch.at<float>(0, 0) = 1 + 0x1p-13F;
  runOnCpu(kernel, batch);
  EXPECT_EQ(batch.at<float>(1, 0), 0x1p-12F);
  runOnCpu(kernel, batch, {.fastmath = true});
  EXPECT_EQ(batch.at<float>(1, 0), 0x1p-12F + 0x1p-26F);
}

TEST(Cpu, ExplainsItsDecisionsByLine) {
  Sketch sketch;
  sketch.setLine(12);
  EXPECT_THAT(codegen::compileForCpu(sketch.giving(sketch.countDown(sketch.x)))->explanation(),
              ::testing::HasSubstr("line 12: masked loop, refilled"));
}

TEST(Cpu, UsesTheRegistersOfAvx512) {
  Sketch sketch;
  const kernel::Kernel kernel = sketch.giving(sketch.countDown(sketch.x));
  const std::string text = emitForCpu(kernel, codegen::CpuFormat::Assembly, "count", {.cpu = "skylake-avx512"});
  for (const char* part : {"%zmm", "{%k", "compress"}) EXPECT_THAT(text, ::testing::HasSubstr(part));
  for (uint64_t seed = 0; seed < 10; ++seed) {
    EXPECT_NE(emitForCpu(randomKernel(seed), codegen::CpuFormat::Object, "f",
                         {.cpu = "skylake-avx512", .packSurvivors = true}),
              "");
  }
}

TEST(Cpu, RefusesBadNames) {
  const kernel::Kernel kernel = randomKernel(0);
  for (const char* cpu : {"z80", "i386"})
    EXPECT_THROW(emitForCpu(kernel, codegen::CpuFormat::Llvm, "f", {.cpu = cpu}), Error);
  EXPECT_THROW(emitForCpu(kernel, codegen::CpuFormat::Llvm, "2 words"), Error);
}

TEST(Cpu, AnObjectLinksIntoPlainC) {
  Sketch sketch;
  sketch.buffer(0).sampleStride.reset();
  sketch.check(sketch.apply(Op::Le, sketch.number(0), sketch.x));
  const kernel::Kernel kernel = sketch.giving(sketch.apply(Op::Cos, sketch.countDown(sketch.x)));
  const ScratchFolder folder;
  folder.write("wave.o", emitForCpu(kernel, codegen::CpuFormat::Object, "wave"));
  folder.write("wave.h", codegen::emitCHeader(kernel, "wave"));
  folder.write("main.c", R"(
    #include <stdio.h>
    #include "wave.h"
    int main(void) {
      float x[] = {3, -1, 2.5f, -1}, y[4];
      printf("%d %d ", (int)wave(0, 0, 1, 0), (int)wave(4, x, 1, y));
      printf("%d ", (int)wave(2, x, 2, y));
      printf("%.4f %.4f", y[0], y[1]);
    })");
  EXPECT_TRUE(folder.run(CFOPT_C_COMPILER " -std=c99 -Wall -Werror main.c wave.o -lm && ./a.out"));
  EXPECT_EQ(folder.read("log"), "-1 1 -1 1.0000 0.8776");
}

}  // namespace
}  // namespace cfopt::testing

#include "codegen/cuda.h"

#include <gmock/gmock.h>

#include <cmath>

#include "../device/ptx/machine.h"
#include "../kernel/interpreter.h"
#include "../kernel/random_kernel.h"
#include "../kernel/small_kernels.h"
#include "cfopt/error.h"
#include "scratch_folder.h"

namespace cfopt::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::ThrowsMessage;

std::optional<int64_t> simulate(const kernel::Kernel& kernel, Batch& batch, const codegen::CudaOptions& options = {}) {
  return codegen::CudaSimulation(kernel, options).run(batch.pointers(), batch.strides, batch.samples);
}

/// Runs the PTX itself, on three blocks.
std::optional<int64_t> runPtx(const kernel::Kernel& kernel, Batch& batch, const codegen::CudaOptions& options = {},
                              ptx::Traffic* traffic = nullptr) {
  constexpr int kBlocks = 3, kBitsOfOffset = 40;
  const std::string text = compileForCuda(kernel, options).ptx;
  const ptx::Program program(text);
  EXPECT_LE(program.sharedBytes, 48 << 10);
  std::array<int64_t, 2> counters{-1, -1};
  std::vector<char> scratch(std::stoll(text.substr(text.find("scratch ") + 8)) * kBlocks * program.mostThreads);
  std::vector<std::span<std::byte>> memories;
  const auto addressOf = [&](auto& memory) {
    memories.push_back(std::as_writable_bytes(std::span(memory)));
    return std::ssize(memories) << kBitsOfOffset;
  };
  std::vector<int64_t> words{batch.samples, addressOf(counters), addressOf(scratch)};
  for (size_t i = 0; i < batch.bytes.size(); ++i)
    words.insert(words.end(), {addressOf(batch.bytes[i]), batch.strides[i]});
  std::vector<void*> arguments(words.size());
  std::ranges::transform(words, arguments.begin(), [](int64_t& word) { return &word; });
  const auto locate = [&](uint64_t address, size_t bytes) {
    const std::span memory = memories.at((address >> kBitsOfOffset) - 1);
    const size_t offset = address & ((uint64_t{1} << kBitsOfOffset) - 1);
    return offset + bytes <= memory.size() ? reinterpret_cast<char*>(&memory[offset]) : nullptr;
  };
  launch(program, kBlocks, program.mostThreads, arguments.data(), locate, traffic);
  return counters[0] < 0 ? std::nullopt : std::optional(counters[0]);
}

/// A thread for each sample, with refills and without, and a block for each.
codegen::CudaOptions formNumber(uint64_t number) {
  return {.refills = number % 3 == 0, .spreads = number % 3 == 2, .hasFewSamples = number % 2 == 0};
}

void expectToAssemble(const kernel::Kernel& kernel, const codegen::CudaOptions& options) {
  const ScratchFolder folder;
  folder.write("kernel.ptx", compileForCuda(kernel, options).ptx);
  EXPECT_TRUE(folder.run("ptxas -arch " + options.architecture + " kernel.ptx")) << folder.read("log");
}

TEST(Cuda, AgreesWithTheInterpreterInSimulation) {
  expectAgreementOnRandomKernels(90, [](const kernel::Kernel& kernel, Batch& batch, uint64_t seed) {
    return simulate(kernel, batch, formNumber(seed));
  });
}

TEST(Cuda, ThePtxAgreesWithTheInterpreterAndHasNoRaces) {
  expectAgreementOnRandomKernels(90, [](const kernel::Kernel& kernel, Batch& batch, uint64_t seed) {
    return runPtx(kernel, batch, formNumber(seed));
  });
}

TEST(Cuda, RandomKernelsAssemble) {
  for (uint64_t seed = 0; seed < 12; ++seed) {
    codegen::CudaOptions options = formNumber(seed);
    options.architecture = seed % 2 == 0 ? "sm_80" : "sm_90";
    expectToAssemble(randomKernel(seed), options);
  }
}

TEST(Cuda, EveryMathFunctionComesFromLibdevice) {
  Sketch sketch;
  Value value = sketch.x;
  for (const Type type : {Type::F64, Type::F32}) {
    value = sketch.apply(Op::Rem, sketch.cast(type, value), sketch.cast(type, sketch.x));
    for (auto op = Op::Exp; isApproximate(op); op = static_cast<Op>(static_cast<int>(op) + 1)) {
      value = arityOf(op) == 1 ? sketch.apply(op, value) : sketch.apply(op, value, sketch.cast(type, sketch.x));
    }
  }
  const kernel::Kernel kernel = sketch.giving(value);
  expectToAssemble(kernel, {});
  EXPECT_THAT(codegen::compileForCuda(kernel).ptx, Not(HasSubstr(".extern")));

  const ScopedVariable missing("CFOPT_LIBDEVICE", "no-such-file.bc");
  EXPECT_THAT([&] { codegen::emitCudaLlvm(kernel); }, ThrowsMessage<Error>(HasSubstr("set CFOPT_LIBDEVICE")));
  Sketch plain;
  EXPECT_NO_THROW(codegen::emitCudaLlvm(plain.giving(plain.x)));
}

// ptxas may fuse a product and a sum unless they name their rounding.
TEST(Cuda, ContractsOnlyWithFastmath) {
  Sketch sketch;
  const kernel::Kernel kernel =
      sketch.giving(sketch.apply(Op::Add, sketch.apply(Op::Mul, sketch.x, sketch.x), sketch.x));
  EXPECT_THAT(codegen::compileForCuda(kernel).ptx,
              AllOf(HasSubstr("mul.rn.f32"), HasSubstr("add.rn.f32"), Not(HasSubstr("fma"))));
  EXPECT_THAT(compileForCuda(kernel, codegen::CudaOptions{.fastmath = true}).ptx, HasSubstr("fma.rn.f32"));
}

TEST(Cuda, AFailedSampleEndsTheEndlessLoopsAfterIt) {
  Sketch sketch;
  sketch.check(sketch.apply(Op::Ne, sketch.x, sketch.number(-1)));
  const kernel::Kernel kernel = sketch.giving(sketch.countDown(sketch.x));
  Batch batch(kernel, 50);
  batch.at<float>(0, 20) = -1;
  batch.at<float>(0, 21) = INFINITY;
  for (const bool refills : {false, true}) EXPECT_EQ(simulate(kernel, batch, {.refills = refills}), 20);
}

TEST(Cuda, ALargeArrayGoesToGlobalScratch) {
  for (const auto& [size, spreads] : {std::pair(3000, false), {10'000, true}}) {
    Sketch sketch;
    const kernel::Kernel kernel = sketch.giving(sketch.throughArray(size));
    Batch batch(kernel, 700);
    for (int i = 0; i < batch.samples; ++i) batch.at<float>(0, i) = i;
    simulate(kernel, batch, {.spreads = spreads});
    for (int i = 0; i < batch.samples; ++i) ASSERT_EQ(batch.at<float>(1, i), 2 * i);
    EXPECT_THAT(codegen::compileForCuda(kernel, {.spreads = spreads}).explanation,
                HasSubstr(spreads ? "40192 bytes in global memory" : "12000 bytes in global memory"));
    expectToAssemble(kernel, {.spreads = spreads});
  }
}

// Threads that fail, or run out of samples, must still come to the barriers at which their block adds up.
TEST(Cuda, AddsToSumsInEveryForm) {
  Sketch sketch;
  const int dense = sketch.array(5, kernel::Buffer::Role::Sum), sparse = sketch.array(3000, kernel::Buffer::Role::Sum);
  sketch.check(sketch.apply(Op::Le, sketch.number(0), sketch.x));
  const Value rest = sketch.countDown(sketch.x);
  sketch.repeat(5, [&](Value i) { sketch.store(dense, i, sketch.x); });
  sketch.repeat(40, [&](Value) { sketch.store(sparse, sketch.cast(Type::I64, sketch.x), sketch.number(1)); });
  const kernel::Kernel kernel = sketch.giving(rest);
  for (uint64_t form = 0; form < 3; ++form) {
    Batch batch(kernel, 1000);
    for (int i = 0; i < batch.samples; ++i) batch.at<float>(0, i) = i % 10;
    ptx::Traffic traffic;
    EXPECT_EQ(runPtx(kernel, batch, formNumber(form), &traffic), std::nullopt);
    EXPECT_EQ(batch.at<float>(dense, 0, 4), 4500);
    EXPECT_EQ(batch.at<float>(sparse, 0, 7), 4000);
    EXPECT_EQ(traffic.atomics, int64_t{3} * (5 + 10) + (form == 0 ? batch.samples : 0));
    batch.at<float>(0, 501) = -1;
    EXPECT_EQ(runPtx(kernel, batch, formNumber(form)), 501);
  }
}

TEST(Cuda, TheInterpreterOfPtxFindsAMissingBarrier) {
  Sketch sketch;
  std::string text = codegen::compileForCuda(sketch.giving(sketch.throughArray(64)), {.spreads = true}).ptx;
  std::array<float, 2> memory{5};
  std::array<int64_t, 7> words{1, 0, 0, ptx::kGlobal, 1, ptx::kGlobal + 4, 1};
  std::array<void*, 7> arguments{};
  std::ranges::transform(words, arguments.begin(), [](int64_t& word) { return &word; });
  const auto locate = [&](uint64_t at, size_t) { return reinterpret_cast<char*>(memory.data()) + (at - ptx::kGlobal); };
  const auto run = [&] { launch(ptx::Program(text), 1, ptx::Program(text).mostThreads, arguments.data(), locate); };
  EXPECT_NO_THROW(run());
  while (text.find("bar.sync") != std::string::npos) text.replace(text.find("bar.sync"), 2, "//");
  EXPECT_THAT(run, ThrowsMessage<std::runtime_error>(HasSubstr("threads race")));
}

TEST(Cuda, RefusesAnUnknownArchitecture) {
  EXPECT_THAT([] { compileForCuda(randomKernel(0), codegen::CudaOptions{.architecture = "sm_1"}); },
              ThrowsMessage<Error>(HasSubstr("try sm_80")));
}

}  // namespace
}  // namespace cfopt::testing

// The passes for large buffers, on kernels that move a few of one size about.
#include <gtest/gtest.h>

#include <random>

#include "../codegen/run_on_cpu.h"
#include "interpreter.h"
#include "kernel/analysis/definitions.h"
#include "kernel/passes/passes.h"
#include "small_kernels.h"

namespace cfopt::testing {
namespace {

constexpr int64_t kSize = 40;

struct Mover : Sketch {
  explicit Mover(uint64_t seed = 0) : engine(seed) {}

  int below(size_t limit) { return static_cast<int>(engine() % limit); }
  int anyBuffer() { return buffers[below(buffers.size())]; }

  int filled() {
    const int buffer = array(kSize);
    const Value start = apply(Op::Add, x, number(below(9)));
    repeat(kSize, [&](Value i) { store(buffer, i, apply(Op::Add, start, cast(Type::F32, i))); });
    return buffer;
  }
  int copied(int source, kernel::Buffer::Role role = kernel::Buffer::Role::Private) {
    const int target = array(kSize, role);
    repeat(kSize, [&](Value i) { store(target, i, load(source, i)); });
    return target;
  }
  Value coin(Value offset) {
    const Value bit = apply(Op::And, cast(Type::I64, load(anyBuffer(), offset)), index(1));
    return apply(Op::Eq, bit, index(0));
  }

  /// Loads first and stores later, so that a trip may swap elements.
  void trip(const std::function<Value()>& from, Value to) {
    std::vector<Value> values;
    for (int count = 1 + below(2); count > 0; --count) values.push_back(load(anyBuffer(), from()));
    for (int count = 1 + below(2); count > 0; --count) {
      const bool isConditional = below(5) == 0;
      if (isConditional) beginIf(coin(to));
      const Value value = values[below(values.size())];
      store(anyBuffer(), to, below(2) == 0 ? value : apply(Op::Sub, apply(Op::Add, value, number(1)), values[0]));
      if (isConditional) endIf();
    }
  }

  void statements(int count, int depth) {
    for (; count > 0; --count) {
      const int kind = below(depth < 2 ? 10 : 7);
      if (kind < 4) {
        repeat(kSize, [&](Value i) { trip([&] { return i; }, i); });
      } else if (kind == 4) {
        repeat(kSize,
               [&](Value i) { trip([&] { return below(2) == 0 ? i : apply(Op::Sub, index(kSize - 1), i); }, i); });
      } else if (kind == 5) {
        repeat(kSize - 1, [&](Value i) {
          const Value next = apply(Op::Add, i, index(1));
          trip([&] { return below(3) == 0 ? next : i; }, next);
        });
      } else if (kind == 6) {
        trip([&] { return index(below(kSize)); }, index(below(kSize)));
      } else if (kind < 9) {
        beginIf(coin(index(below(kSize))));
        statements(below(3), depth + 1);
        beginElse();
        statements(below(3), depth + 1);
        endIf();
      } else {
        beginLoop(index(3), coin(index(0)));
        statements(1 + below(3), depth + 1);
        endLoop(coin(index(1)));
      }
    }
  }

  std::mt19937_64 engine;
  std::vector<int> buffers;
};

kernel::Kernel randomMoves(uint64_t seed) {
  Mover mover(seed);
  for (int i = 0; i < 4; ++i) mover.buffers.push_back(mover.filled());
  mover.statements(6, 0);
  for (int i = mover.below(2); i >= 0; --i) mover.copied(mover.anyBuffer(), kernel::Buffer::Role::Output);
  return mover.giving(mover.x);
}

TEST(LargeBuffers, KeepTheirContentsThroughThePasses) {
  constexpr int kSeeds = 1500, kSeedsForEachCompiled = 50, kSamples = 6;
  int spared = 0, carried = 0;
  for (int seed = 0; seed < kSeeds; ++seed) {
    const kernel::Kernel plain = randomMoves(seed), simple = simplify(plain);
    const kernel::Kernel carrying = carryLastElement(simple), shared = shareBuffers(carrying);
    spared += static_cast<int>(simple.buffers.size() - shared.buffers.size());
    carried += countOf(Op::Load, carrying.body) != countOf(Op::Load, simple.body) ? 1 : 0;
    Batch expected(plain, kSamples);
    for (int sample = 0; sample < kSamples; ++sample) expected.at<float>(0, sample) = static_cast<float>(sample);
    Batch actual = expected;
    interpret(plain, expected);
    if (seed % kSeedsForEachCompiled == 0) {
      runOnCpu(plain, actual, {.spreadElements = true});
    } else {
      interpret(shared, actual);
    }
    ASSERT_EQ(firstDifference(expected, actual, std::nullopt), "") << "seed " << seed;
  }
  EXPECT_GT(spared, kSeeds / 2);
  EXPECT_GT(carried, kSeeds / 50);
}

TEST(LargeBuffers, AChainOfCopiesIsComputedInTheOutput) {
  Mover mover;
  mover.copied(mover.copied(mover.copied(mover.filled())), kernel::Buffer::Role::Output);
  const kernel::Kernel kernel = shareBuffers(mover.giving(mover.x));
  EXPECT_EQ(kernel.buffers.size(), 3);
  EXPECT_EQ(countOf(Op::Loop, kernel.body), 1);
}

TEST(LargeBuffers, ATableForAllSamplesKeepsItsOwnMemory) {
  Mover mover;
  mover.copied(mover.copied(mover.array(kSize, kernel::Buffer::Role::Shared)), kernel::Buffer::Role::Output);
  EXPECT_EQ(countOf(Op::Loop, shareBuffers(mover.giving(mover.x)).body), 2);
}

TEST(LargeBuffers, ARecurrenceLoadsNothingInItsLoop) {
  Mover mover;
  const int buffer = mover.filled();
  mover.repeat(kSize - 1, [&](Value i) {
    mover.store(buffer, mover.apply(Op::Add, i, mover.index(1)), mover.apply(Op::Mul, mover.load(buffer, i), mover.x));
  });
  const kernel::Kernel kernel = carryLastElement(mover.giving(mover.load(buffer, mover.index(kSize - 1))));
  EXPECT_EQ(countOf(Op::Load, topLevelLoop(kernel, 1)->blocks[0]), 0);
}

}  // namespace
}  // namespace cfopt::testing

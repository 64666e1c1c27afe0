#include "kernel/optimise.h"

#include <gtest/gtest.h>

#include "interpreter.h"
#include "kernel/analysis/uniformity.h"
#include "kernel/passes/passes.h"
#include "random_kernel.h"
#include "small_kernels.h"

namespace cfopt::testing {
namespace {

TEST(Optimise, KeepsTheMeaningOfRandomKernels) {
  expectAgreementOnRandomKernels(300, [](const kernel::Kernel& kernel, Batch& batch, uint64_t seed) {
    return interpret(seed % 2 == 0 ? optimise(kernel) : carryRepeatedWork(optimise(kernel), 1), batch);
  });
}

const kernel::Instruction& firstLoop(const kernel::Kernel& kernel) {
  return *topLevelLoop(kernel, 0);
}

TEST(Costs, CountASideForOneInManyTripsAsRare) {
  const auto costWith = [](int64_t mask, kernel::Costs::Sides sides = kernel::Costs::Sides::Likely) {
    Sketch sketch;
    const int buffer = sketch.array(1000);
    sketch.repeat(4096, [&](Value trip) {
      sketch.beginIf(sketch.apply(Op::Eq, sketch.apply(Op::And, trip, sketch.index(mask)), sketch.index(0)));
      sketch.repeat(1000, [&](Value i) { sketch.store(buffer, i, sketch.x); });
      sketch.endIf();
    });
    const kernel::Kernel kernel = sketch.giving(sketch.load(buffer, sketch.index(0)));
    return kernel::Facts(kernel).costs.of(kernel.body, sides);
  };
  EXPECT_EQ(costWith(1), costWith(7));
  EXPECT_EQ(costWith(1), costWith(1023, kernel::Costs::Sides::All));
  EXPECT_LT(costWith(1023), costWith(1) / 100);
}

TEST(Optimise, TurnsVariablesAndCheapBranchesIntoSelects) {
  Sketch sketch;
  const int variable = sketch.array(1);
  sketch.store(variable, sketch.index(0), sketch.x);
  sketch.beginIf(sketch.apply(Op::Lt, sketch.x, sketch.number(0)));
  sketch.store(variable, sketch.index(0), sketch.apply(Op::Mul, sketch.x, sketch.x));
  sketch.endIf();
  const kernel::Kernel kernel = optimise(sketch.giving(sketch.load(variable, sketch.index(0))));
  EXPECT_EQ(kernel.buffers.size(), 2);
  EXPECT_EQ(countOf(Op::If, kernel.body), 0);
  EXPECT_EQ(countOf(Op::Select, kernel.body), 1);
}

TEST(Optimise, KeepsTheBranchAroundCostlyOrUnsafeWork) {
  for (const bool isCostly : {false, true}) {
    Sketch sketch;
    const int table = sketch.array(100, kernel::Buffer::Role::Shared);
    sketch.beginIf(sketch.apply(Op::Lt, sketch.x, sketch.number(100)));
    sketch.beginElse(
        {isCostly ? sketch.apply(Op::Exp, sketch.x) : sketch.load(table, sketch.cast(Type::I64, sketch.x))});
    EXPECT_EQ(countOf(Op::If, optimise(sketch.giving(sketch.endIf({sketch.x})[0])).body), 1);
  }
}

TEST(Optimise, DropsLoopsOfNoTripsOrOne) {
  for (const int trips : {0, 1, 2}) {
    Sketch sketch;
    const Value next =
        sketch.apply(Op::Sqrt, sketch.beginLoop(sketch.index(trips), sketch.boolean(true), {sketch.x})[1]);
    const kernel::Kernel kernel =
        optimise(sketch.giving(sketch.endLoop(sketch.apply(Op::Lt, sketch.x, next), {next})[0]));
    EXPECT_EQ(countOf(Op::Loop, kernel.body), trips == 2 ? 1 : 0);
    EXPECT_EQ(countOf(Op::Sqrt, kernel.body), trips == 0 ? 0 : 1);
  }
}

TEST(Optimise, ComputesAResidualOnceInEachTrip) {
  Sketch sketch;
  const auto residual = [&](Value guess) { return sketch.apply(Op::Sub, sketch.apply(Op::Exp, guess), sketch.x); };
  const Value root = sketch.iterate(
      sketch.x, [&](Value guess) { return sketch.apply(Op::Lt, sketch.number(1e-6), residual(guess)); },
      [&](Value guess) {
        return sketch.apply(Op::Sub, guess, sketch.apply(Op::Div, residual(guess), sketch.apply(Op::Log, sketch.x)));
      });
  const kernel::Kernel kernel = optimise(sketch.giving(root));
  EXPECT_EQ(countOf(Op::Exp, firstLoop(kernel).blocks[0]), 1);
  EXPECT_EQ(countOf(Op::Log, firstLoop(kernel).blocks[0]), 0);
}

TEST(Optimise, FusesElementWiseLoopsButNotAShiftedOne) {
  for (const int shift : {0, 1}) {
    Sketch sketch;
    const int first = sketch.array(501), second = sketch.array(500);
    sketch.store(first, sketch.index(500), sketch.x);
    sketch.repeat(500,
                  [&](Value i) { sketch.store(first, i, sketch.apply(Op::Mul, sketch.x, sketch.cast(Type::F32, i))); });
    sketch.repeat(500, [&](Value i) {
      sketch.store(second, i, sketch.load(first, sketch.apply(Op::Add, i, sketch.index(shift))));
    });
    const kernel::Kernel kernel = optimise(sketch.giving(sketch.load(second, sketch.cast(Type::I64, sketch.x))));
    EXPECT_EQ(countOf(Op::Loop, kernel.body), 1 + shift);
    EXPECT_EQ(kernel.buffers.size(), 3 + shift);
  }
}

TEST(Optimise, MovesAUniformTableIntoTheSetup) {
  Sketch sketch;
  const int shared = sketch.array(200, kernel::Buffer::Role::Shared), table = sketch.array(200);
  const Value result = sketch.iterate(
      sketch.x, [&](Value value) { return sketch.apply(Op::Lt, sketch.number(0), value); },
      [&](Value value) {
        sketch.repeat(200, [&](Value i) { sketch.store(table, i, sketch.apply(Op::Log, sketch.load(shared, i))); });
        return sketch.load(table, sketch.cast(Type::I64, value));
      });
  const kernel::Kernel kernel = optimise(sketch.giving(result));
  const kernel::Definitions definitions(kernel);
  const kernel::Uniformity uniformity(kernel, definitions);
  EXPECT_EQ(countOf(Op::Log, firstLoop(kernel).blocks[0]), 1);
  EXPECT_TRUE(uniformity.findSetup().contains(&firstLoop(kernel)));
  EXPECT_FALSE(uniformity.bufferVaries(table));
}

TEST(Optimise, MakesATripCountOfACounterThatStepsByOne) {
  for (const auto& [step, limit, trips] :
       {std::array<int64_t, 3>{1, 50, 47}, {1, -9, 1}, {2, 50, kernel::kUnboundedTrips}}) {
    Sketch sketch;
    const std::vector<Value> parameters =
        sketch.beginLoop(sketch.index(kernel::kUnboundedTrips), sketch.boolean(true), {sketch.index(3), sketch.x});
    const Value count = sketch.apply(Op::Add, parameters[1], sketch.index(step));
    const Value root = sketch.apply(Op::Sqrt, parameters[2]);
    const Value goesOn = sketch.apply(Op::And, sketch.apply(Op::Lt, count, sketch.index(limit)),
                                      sketch.apply(Op::Lt, sketch.number(2), root));
    const kernel::Kernel kernel = countTrips(sketch.giving(sketch.endLoop(goesOn, {count, root})[1]), 0);
    EXPECT_EQ(kernel::Definitions(kernel).integerOf(firstLoop(kernel).operands[0]), trips);
    EXPECT_EQ(firstLoop(kernel).results.size(), step == 1 ? 1 : 2);
  }
}

TEST(Optimise, NarrowsACounterOnlyIfItCannotOverflow) {
  for (const int64_t trips : {int64_t{1000}, int64_t{1} << 31}) {
    Sketch sketch;
    const Value next = sketch.apply(
        Op::Add, sketch.beginLoop(sketch.index(trips), sketch.boolean(true), {sketch.index(0)})[1], sketch.index(1));
    const Value count = sketch.endLoop(sketch.apply(Op::Lt, sketch.cast(Type::F32, next), sketch.x), {next})[0];
    const kernel::Kernel wide = sketch.giving(sketch.cast(Type::F32, count));
    const kernel::Kernel kernel = narrowIntegers(wide, std::vector<bool>(wide.types.size(), true));
    EXPECT_EQ(kernel.types[firstLoop(kernel).results[0]], trips == 1000 ? Type::I32 : Type::I64);
  }
}

}  // namespace
}  // namespace cfopt::testing

#include "kernel/analysis/footprints.h"

#include <gtest/gtest.h>

#include <cstring>
#include <random>

#include "small_kernels.h"

namespace cfopt::testing {
namespace {

/// outer * i + inner * j + constant
struct Offset {
  int64_t outer, inner, constant;
};

struct Nest {
  int64_t outerTrips, innerTrips;
  Offset stored, loaded;

  bool isFoundApart() const {
    Sketch sketch;
    const int buffer = sketch.array(1 << 20);
    sketch.repeat(outerTrips, [&](Value i) {
      sketch.repeat(innerTrips, [&](Value j) {
        const auto term = [&](Value index, int64_t factor) {
          return sketch.apply(Op::Mul, index, sketch.index(factor));
        };
        const auto at = [&](Offset offset) {
          const Value sum = sketch.apply(Op::Add, term(i, offset.outer), term(j, offset.inner));
          return sketch.cast(Type::I32, sketch.apply(Op::Add, sum, sketch.index(offset.constant)));
        };
        sketch.store(buffer, at(stored), sketch.load(buffer, at(loaded)));
      });
    });
    const kernel::Kernel kernel = sketch.giving(sketch.x);
    return kernel::Footprints(*topLevelLoop(kernel, 0), kernel, kernel::Facts(kernel)).areApart(buffer);
  }

  bool isApart() const {
    std::map<int64_t, int64_t> writers;
    for (const Offset& offset : {stored, loaded}) {
      for (int64_t trip = 0; trip < outerTrips * innerTrips; ++trip) {
        const int64_t i = trip / innerTrips,
                      at = offset.outer * i + offset.inner * (trip % innerTrips) + offset.constant;
        if (writers.contains(at) && writers.at(at) != i) return false;
        if (std::memcmp(&offset, &stored, sizeof offset) == 0) writers[at] = i;
      }
    }
    return true;
  }
};

TEST(Footprints, RowsAndColumnsAreApart) {
  EXPECT_TRUE((Nest{6, 10, {10, 1, 0}, {10, -1, 9}}.isFoundApart()));
  EXPECT_TRUE((Nest{10, 6, {1, 10, 10}, {1, 10, 0}}.isFoundApart()));
  EXPECT_FALSE((Nest{6, 10, {10, 1, 0}, {10, 1, 1}}.isFoundApart()));
  EXPECT_FALSE((Nest{11, 6, {1, 10, 0}, {1, 10, 0}}.isFoundApart()));
}

TEST(Footprints, NeverCallsTripsApartThatMeet) {
  std::mt19937 engine(0);  // NOLINT(bugprone-random-generator-seed)
  const auto between = [&](int low, int high) { return low + static_cast<int64_t>(engine() % (high - low + 1)); };
  int apart = 0;
  for (int round = 0; round < 20'000; ++round) {
    const Offset stored{between(-9, 9), between(-24, 24), between(300, 340)};
    const Offset loaded{stored.outer, between(0, 1) == 0 ? stored.inner : between(-24, 24), between(300, 340)};
    const Nest nest{between(2, 6), between(2, 5), stored, loaded};
    if (!nest.isFoundApart()) continue;
    ++apart;
    ASSERT_TRUE(nest.isApart()) << "in round " << round;
  }
  EXPECT_GT(apart, 1000);
}

}  // namespace
}  // namespace cfopt::testing

#include <gtest/gtest.h>

#include "kernel/print.h"
#include "kernel/verify.h"
#include "small_kernels.h"

namespace cfopt::testing {
namespace {

TEST(Builder, FoldsInThePrecisionOfTheType) {
  Sketch sketch;
  EXPECT_EQ(sketch.realOf(sketch.apply(Op::Add, sketch.number(0x1p24), sketch.number(1))), 0x1p24);
  EXPECT_EQ(sketch.integerOf(sketch.apply(Op::Neg, sketch.integer(Type::I32, INT32_MIN))), INT32_MIN);
  EXPECT_EQ(sketch.integerOf(sketch.cast(Type::I64, sketch.number(1e30))), INT64_MIN);
}

TEST(Builder, AppliesOnlyExactIdentities) {
  Sketch sketch;
  EXPECT_EQ(sketch.apply(Op::Mul, sketch.number(1), sketch.x), sketch.x);
  EXPECT_EQ(sketch.apply(Op::Sub, sketch.x, sketch.number(0)), sketch.x);
  EXPECT_NE(sketch.apply(Op::Add, sketch.x, sketch.number(0)), sketch.x);
  EXPECT_EQ(sketch.apply(Op::Sub, sketch.number(-0.0), sketch.x), sketch.apply(Op::Neg, sketch.x));
  EXPECT_NE(sketch.apply(Op::Sub, sketch.number(0), sketch.x), sketch.apply(Op::Neg, sketch.x));
  EXPECT_FALSE(sketch.isConstant(sketch.apply(Op::Mul, sketch.x, sketch.number(0))));
  EXPECT_FALSE(sketch.isConstant(sketch.apply(Op::Eq, sketch.x, sketch.x)));
}

TEST(Builder, ReusesAValueOnlyInItsScope) {
  Sketch sketch;
  const Value outer = sketch.apply(Op::Exp, sketch.x);
  sketch.beginIf(sketch.apply(Op::Lt, outer, sketch.x));
  EXPECT_EQ(sketch.apply(Op::Exp, sketch.x), outer);
  const Value inner = sketch.apply(Op::Log, sketch.x);
  sketch.endIf();
  EXPECT_NE(sketch.apply(Op::Log, sketch.x), inner);
  EXPECT_THROW(verify(sketch.giving(inner)), std::logic_error);
}

TEST(Builder, RejectsMisuse) {
  Sketch sketch;
  EXPECT_THROW(sketch.apply(Op::Add, sketch.x, sketch.index(1)), std::logic_error);
  EXPECT_THROW(sketch.endIf(), std::logic_error);
  sketch.store(0, sketch.index(0), sketch.x);
  EXPECT_THROW(verify(sketch.giving(sketch.x)), std::logic_error);
}

TEST(Print, ShowsTheWholeKernel) {
  Sketch sketch;
  sketch.setLine(3);
  EXPECT_EQ(print(sketch.giving(sketch.countDown(sketch.x))), R"(kernel version 1
input @0: f32[1] stride 1  # x
output @1: f32[1] stride 1  # y
%0: f32 = load @0, 0:i64
%1: bool = lt 0:f32, %0  # line 3
%2: f32 = loop 9223372036854775807:i64, %1, %0 as (%3: i64, %4: f32) {  # line 3
  %5: f32 = sub %4, 1:f32  # line 3
  %6: bool = lt 0:f32, %5  # line 3
  yield %6, %5
}
store @1, 0:i64, %2  # line 3
)");
}

}  // namespace
}  // namespace cfopt::testing

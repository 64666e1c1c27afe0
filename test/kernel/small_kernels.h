// Building blocks for tests that spell out a kernel.
#pragma once

#include <functional>

#include "kernel/builder.h"

namespace cfopt::testing {

using kernel::Op;
using kernel::Type;
using kernel::Value;

/// A builder with one F32 input, buffer 0, and one F32 output, buffer 1.
struct Sketch : kernel::Builder {
  Sketch() {
    addBuffer({kernel::Buffer::Role::Input, kernel::Storage::F32, 1, 1, "x"});
    addBuffer({kernel::Buffer::Role::Output, kernel::Storage::F32, 1, 1, "y"});
    x = load(0, index(0));
  }

  Value index(int64_t value) { return integer(Type::I64, value); }
  Value number(double value) { return real(Type::F32, value); }
  int array(int64_t size, kernel::Buffer::Role role = kernel::Buffer::Role::Private) {
    return addBuffer({role, kernel::Storage::F32, size});
  }

  void repeat(int64_t trips, const std::function<void(Value)>& body) {
    body(beginLoop(index(trips), boolean(true))[0]);
    endLoop(boolean(true));
  }

  /// `while holds(value): value = step(value)`
  Value iterate(Value start, const std::function<Value(Value)>& holds, const std::function<Value(Value)>& step) {
    const Value next = step(beginLoop(index(kernel::kUnboundedTrips), holds(start), {start})[1]);
    return endLoop(holds(next), {next})[0];
  }

  /// Subtracts 1 until the value is not positive, which never happens to infinity.
  Value countDown(Value start) {
    return iterate(
        start, [&](Value value) { return apply(Op::Lt, number(0), value); },
        [&](Value value) { return apply(Op::Sub, value, number(1)); });
  }

  /// Fills a Private buffer with x + i, and reads it at int(x).
  Value throughArray(int64_t size) {
    const int buffer = array(size);
    repeat(size, [&](Value i) { store(buffer, i, apply(Op::Add, x, cast(Type::F32, i))); });
    return load(buffer, cast(Type::I64, x));
  }

  kernel::Kernel giving(Value result) {
    store(1, index(0), result);
    return std::move(*this).finish();
  }

  Value x;
};

inline int countOf(Op op, const kernel::Block& block) {
  int count = 0;
  forEachInstruction(block, [&](const kernel::Instruction& instruction) { count += instruction.op == op ? 1 : 0; });
  return count;
}

}  // namespace cfopt::testing

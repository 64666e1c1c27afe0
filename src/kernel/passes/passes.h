// The passes over the kernel IR, each in the file of its name. All but `contract` keep every bit of every result.
#pragma once

#include "kernel/ir.h"

namespace cfopt::kernel {

/// Drops unused values, carries and Private buffers, and control flow that is left with nothing to do.
Kernel removeDeadCode(Kernel kernel);

/// Turns Private buffers that are only indexed by constants into If results and Loop carries: in the whole kernel, or
/// else across each loop where that holds.
Kernel promoteBuffers(const Kernel& kernel);

/// Decides what ranges and enclosing conditions can decide, forwards stores to loads, and drops loops of at most one
/// trip and carries that never change. The flags that stand for `break` and `return` mostly vanish here.
Kernel simplify(const Kernel& kernel);

/// Runs a cheap side of an If for every sample, and selects the results.
Kernel speculate(const Kernel& kernel);

/// Moves work out of the loops that it does not depend on, and uniform work to the top level.
Kernel hoist(const Kernel& kernel);

/// Joins neighbouring element-wise loops, so that their temporaries need no memory. With `keepsElementLoops`, a long
/// one whose trips must run in order is not joined to one whose trips need not.
Kernel fuseLoops(const Kernel& kernel, bool keepsElementLoops = false);

/// Unrolls tiny loops, and the tensor loops inside an iteration, so that their buffers can be promoted.
Kernel unrollLoops(const Kernel& kernel, bool keepsElementLoops = false);

/// Replaces per-sample indexing of a small buffer by selects among its elements.
Kernel indexBySelects(const Kernel& kernel);

/// Carries what the end of one trip computes and the next trip would compute again:
///
///     while abs(f(x)) > tol:          y = f(x)
///         x -= f(x) / g(x)      ->    while abs(y) > tol:
///                                         x -= y / g(x); y = f(x)
///
/// A carry takes a register, so each must save work that costs `leastSaving`.
Kernel carryRepeatedWork(const Kernel& kernel, double leastSaving = 3);

/// Carries the element that one trip of a long loop leaves and the next one loads, which then waits for no store:
///
///     y[i] = f(y[i - 1])    ->    last = y[i] = f(last)
Kernel carryLastElement(const Kernel& kernel);

/// Gives large buffers one memory where they are never in use together, and so drops the copies between them. The
/// result may use an Output as scratch memory, which only code for one sample at a time can.
Kernel shareBuffers(const Kernel& kernel);

/// Computes and carries in I32 the I64 values that fit and that `wanted` marks.
Kernel narrowIntegers(const Kernel& kernel, const std::vector<bool>& wanted);

struct LiftedLoop {
  Kernel kernel;
  int ordinal;  // See topLevelLoop.
};

/// Finds the costliest loop whose trips differ between samples and that no loop is around. Brings it to the top level,
/// by splitting each If around it in two.
std::optional<LiftedLoop> liftDivergentLoop(Kernel kernel);

/// Makes a trip count of a counter that ends a top-level loop at a limit:
///
///     while n < limit and f(x):    ->    for _ in range(limit), while f(x):
Kernel countTrips(const Kernel& kernel, int ordinal);

/// For fastmath: fuses products into sums, and multiplies by the reciprocal of a uniform divisor.
Kernel contract(const Kernel& kernel);

}  // namespace cfopt::kernel

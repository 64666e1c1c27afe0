#include "kernel/optimise.h"

#include "kernel/passes/passes.h"
#include "kernel/verify.h"

namespace cfopt::kernel {
namespace {

/// Promotion makes flags into values, which decide Ifs, which leaves sides cheap enough to become selects.
Kernel tidy(const Kernel& kernel) {
  return simplify(speculate(simplify(promoteBuffers(simplify(kernel)))));
}

}  // namespace

Kernel optimise(Kernel kernel, bool fastmath, bool keepsElementLoops) {
  verify(kernel);
  kernel = tidy(promoteBuffers(kernel));
  kernel = fuseLoops(hoist(kernel), keepsElementLoops);  // What is hoisted first is not unrolled.
  kernel = tidy(indexBySelects(tidy(unrollLoops(kernel, keepsElementLoops))));
  kernel = carryRepeatedWork(simplify(hoist(kernel)));  // It matches on invariant values, not on their loads.
  kernel = simplify(hoist(kernel));
  verify(kernel);
  if (fastmath) kernel = hoist(contract(kernel));
  return kernel;
}

}  // namespace cfopt::kernel

#include "kernel/optimise.h"

#include "kernel/verify.h"

namespace cfopt::kernel {

Kernel optimise(Kernel kernel) {
  verify(kernel);
  return kernel;
}

}  // namespace cfopt::kernel

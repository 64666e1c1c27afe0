#pragma once

#include <torch/csrc/jit/api/module.h>

namespace cfopt {

/// While one lives, libtorch's executor lowers each function for vmap when it first runs it, and warns of what stays.
/// The last to go restores the executor's settings. These belong to the process, so every thread is affected.
class JitPass {
 public:
  JitPass();
  ~JitPass();
  JitPass(const JitPass&) = delete;
  JitPass& operator=(const JitPass&) = delete;
};

/// The executor keeps the plan of a function that has run. This drops it, so that the next call is planned afresh.
/// No other thread may be running the function.
void forgetPlans(torch::jit::Function& function);
/// The same for each method of the module itself.
void forgetPlans(const torch::jit::Module& module);

}  // namespace cfopt

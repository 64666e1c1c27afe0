// Finding and replacing the methods of a module.
#pragma once

#include <torch/csrc/jit/api/module.h>

#include "support/jit.h"

namespace cfopt {

/// Whether it is `__getstate__` or `__setstate__`.
bool onlyPickles(const torch::jit::Function& function);

/// The method called `name`; if that is empty, `forward` or else the only method. Throws Error with the choices.
torch::jit::Method findMethod(const torch::jit::Module& module, const std::string& name);

struct TypedMethod {
  c10::ClassTypePtr type;
  torch::jit::Function* function;
};

/// The methods of the module and its submodules, once per type, without those that pickle it or keep an original.
std::vector<TypedMethod> allMethods(const torch::jit::Module& module);

/// Gives the method a new body and a new executor, for every instance of its type.
void replaceMethod(const TypedMethod& method, const GraphPtr& graph);

/// Keeps the function from libtorch's optimising executor, whose derivative graphs are wrong under vmap.
void useSimpleExecutor(torch::jit::Function& function);

}  // namespace cfopt

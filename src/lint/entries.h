// Where a call can enter a model.
#pragma once

#include <torch/csrc/jit/api/module.h>

#include "support/jit.h"

namespace cfopt::linter {

struct Entry {
  torch::jit::Function* function;
  IValue self;         // None for a free function.
  std::string module;  // The path of `self`.
};

/// The method called `name`, or else `forward` and each method that no other calls. With them come the methods of
/// submodules behind a module interface, since calls to those cannot be inlined.
std::vector<Entry> entriesOf(const torch::jit::Module& module, const std::string& name);

}  // namespace cfopt::linter

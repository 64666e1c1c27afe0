// ARGS.pt and RESULT.pt: values that torch.save writes and torch.load reads.
#pragma once

#include <ATen/core/stack.h>
#include <torch/csrc/jit/api/module.h>

#include <filesystem>

#include "support/jit.h"

namespace cfopt {

/// The calls in a file that holds a tuple of arguments, or a list of such tuples. No pickled code is run.
std::vector<torch::jit::Stack> loadArguments(const std::filesystem::path& path);

/// The arguments with the list and dict types that `schema` declares after `self`, and its defaults added.
/// Throws Error if they do not fit.
torch::jit::Stack fitArguments(torch::jit::Stack arguments, const c10::FunctionSchema& schema);

/// Records in a capture that its `forward` takes tensors of these shapes and dtypes alone. None of their data is kept.
void setExample(torch::jit::Module& module, const torch::jit::Stack& arguments);
/// Arguments like those, if the method is such a `forward`.
std::optional<torch::jit::Stack> exampleOf(const torch::jit::Module& module, const torch::jit::Function& method);

void saveValue(const IValue& value, const std::filesystem::path& path);

}  // namespace cfopt

#pragma once

#include <torch/csrc/jit/api/module.h>

#include <filesystem>

namespace cfopt::linter {

/// The archive's module, for looking at its code. torch::jit::load would run __setstate__ and read the weights; here
/// every tensor holds zeros that take no memory, and an object that has a __setstate__ keeps None in its attributes.
torch::jit::Module loadSkeleton(const std::filesystem::path& path);

}  // namespace cfopt::linter

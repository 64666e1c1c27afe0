#pragma once

#include <torch/csrc/jit/api/module.h>

#include <filesystem>

namespace cfopt {

/// All that a TorchScript file holds.
struct Archive {
  torch::jit::Module module;
  torch::jit::ExtraFilesMap extraFiles;
};

/// Throws Error, saying what the file is and what to do, if it is not a TorchScript archive that can be loaded.
Archive loadArchive(const std::filesystem::path& path);

/// Replaces `path` whole or not at all.
void saveArchive(const Archive& archive, const std::filesystem::path& path);

}  // namespace cfopt

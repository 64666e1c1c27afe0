#pragma once

#include <torch/csrc/jit/api/module.h>

#include <filesystem>

namespace cfopt {

/// Memory on the CPU that was saved from another device.
struct DisplacedStorage {
  std::shared_ptr<at::DataPtr> memory;
  c10::Device device;
  bool isAttribute;  // Rather than a constant of the code.
};

/// All that a TorchScript file holds. A .pt2 file from torch.export is read as the module that does the same.
struct Archive {
  torch::jit::Module module;
  torch::jit::ExtraFilesMap extraFiles;
  std::vector<DisplacedStorage> displaced;
};

/// If the file has weights from a device that this process lacks, all are read onto the CPU; saving keeps their device.
/// Throws Error, saying what the file is and what to do, if it is not a model that can be loaded.
Archive loadArchive(const std::filesystem::path& path);

/// Replaces `path` whole or not at all.
void saveArchive(const Archive& archive, const std::filesystem::path& path);

}  // namespace cfopt

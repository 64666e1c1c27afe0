// Tells apart the files that people take for models, without running anything in them.
#pragma once

#include <cstdint>
#include <filesystem>

namespace cfopt {

enum class ModelFormat : uint8_t { TorchScript, Exported };

/// Throws Error with the file's name, what it is and what to do, unless it holds a model.
ModelFormat requireModel(const std::filesystem::path& path);

/// The same for a file that torch.save wrote.
void requireSavedValues(const std::filesystem::path& path);

/// Checkpoints and Python's lists of paths share the extensions of models. A file that is damaged is neither.
bool isMeantAsNoModel(const std::filesystem::path& path);

}  // namespace cfopt

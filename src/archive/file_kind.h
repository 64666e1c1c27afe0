// Tells apart the files that people take for TorchScript, without running anything in them.
#pragma once

#include <filesystem>

namespace cfopt {

/// Throws Error with the file's name, what it is and what to do, unless it is a TorchScript archive.
void requireTorchScript(const std::filesystem::path& path);

/// The same for a file that torch.save wrote.
void requireSavedValues(const std::filesystem::path& path);

}  // namespace cfopt

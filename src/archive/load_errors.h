#pragma once

#include <exception>
#include <filesystem>
#include <string>

namespace cfopt {

/// "uses NAME, which is not loaded", and the remedy.
std::string usesMissingOperator(const std::string& name);

/// Throws an Error of one line for what libtorch threw while reading the archive, such as a missing operator.
[[noreturn]] void throwLoadError(const std::filesystem::path& path, const std::exception& error);

}  // namespace cfopt

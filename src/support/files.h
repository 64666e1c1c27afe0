#pragma once

#include <filesystem>
#include <functional>
#include <ostream>
#include <string>
#include <string_view>

namespace cfopt {

/// Replaces `path` with what `write` produces, or throws Error and leaves the old file whole.
void writeAtomically(const std::filesystem::path& path, const std::function<void(std::ostream&)>& write);
void writeAtomically(const std::filesystem::path& path, std::string_view contents);

/// Throws Error unless `path` is a file that can be read.
void requireReadableFile(const std::filesystem::path& path);
std::string readFile(const std::filesystem::path& path);

/// The same for libtorch's zip writer, which takes a function that returns how many bytes it wrote.
using ZipSink = std::function<size_t(const void* bytes, size_t count)>;
void writeZipAtomically(const std::filesystem::path& path, const std::function<void(const ZipSink&)>& write);

}  // namespace cfopt

#include "codegen/cache.h"

#include <dlfcn.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/BLAKE3.h>
#include <llvm/Support/MemoryBuffer.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <optional>
#include <random>

#include "cfopt/version.h"

namespace cfopt::codegen {
namespace {

namespace fs = std::filesystem;

// An entry is this line, the digest of its key and payload, and the payload: the notes, a zero byte and the code.
constexpr llvm::StringLiteral kEntryHeading = "cf-opt kernel, format 1\n";
constexpr const char* kEntryExtension = ".kernel";
constexpr uintmax_t kMostCachedBytes = uintmax_t{256} << 20;

std::string digestOf(const std::string& text) {
  return llvm::toHex(llvm::BLAKE3::hash<20>(llvm::arrayRefFromStringRef(text)), true);
}

/// Tells apart two builds of one version.
std::string buildStamp() {
  Dl_info library{};
  if (::dladdr(reinterpret_cast<void*>(&cacheKey), &library) == 0) return "";
  std::error_code ignored;
  return std::to_string(fs::file_size(library.dli_fname, ignored)) + " " +
         std::to_string(fs::last_write_time(library.dli_fname, ignored).time_since_epoch().count());
}

const std::string kBuildStamp = buildStamp();  // At load, before a new build can replace the file.

/// Empty if there is to be no cache.
fs::path cacheFolder() {
  if (const char* chosen = std::getenv("CFOPT_CACHE_DIR")) return chosen;
  if (const char* base = std::getenv("XDG_CACHE_HOME"); base != nullptr && *base != 0)
    return fs::path(base) / "cfopt/kernels";
  const char* home = std::getenv("HOME");
  return home == nullptr ? fs::path() : fs::path(home) / ".cache/cfopt/kernels";
}

std::optional<Artifact> readEntry(const fs::path& file, const std::string& key) {
  const auto contents = llvm::MemoryBuffer::getFile(file.string(), false, false, /*IsVolatile=*/true);
  llvm::StringRef rest = contents ? (*contents)->getBuffer() : "";
  if (!rest.consume_front(kEntryHeading)) return std::nullopt;
  const auto [digest, payload] = rest.split('\n');
  if (digest != digestOf(key + payload.str())) return std::nullopt;
  const auto [notes, code] = payload.split('\0');
  return Artifact{code.str(), notes.str()};
}

void writeEntry(const fs::path& file, const std::string& key, const Artifact& artifact) {
  std::error_code ignored;
  if (fs::create_directories(file.parent_path(), ignored))
    fs::permissions(file.parent_path(), fs::perms::owner_all, ignored);
  const std::string payload = artifact.notes + '\0' + artifact.code;
  // Written under another name and then renamed, so that a reader never sees a part.
  const fs::path partial =
      file.parent_path() / (std::to_string(std::random_device()()) + "-" + file.filename().string());
  std::ofstream stream(partial, std::ios::binary);
  stream << kEntryHeading.str() << digestOf(key + payload) << '\n' << payload;
  stream.close();
  if (stream) fs::rename(partial, file, ignored);
  fs::remove(partial, ignored);
}

void dropOldestEntries(const fs::path& folder) {
  std::error_code error;
  std::vector<std::tuple<fs::file_time_type, uintmax_t, fs::path>> entries;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    std::error_code gone;
    const uintmax_t size = entry->file_size(gone);
    if (!gone && entry->path().extension() == kEntryExtension) {
      entries.emplace_back(entry->last_write_time(gone), size, entry->path());
    }
  }
  std::ranges::sort(entries, std::greater());
  uintmax_t total = 0;
  for (const auto& [time, size, file] : entries) {
    total += size;
    if (total > kMostCachedBytes) fs::remove(file, error);
  }
}

}  // namespace

std::string cacheKey(const std::string& description) {
  return digestOf(CFOPT_VERSION " " + kBuildStamp + "\n" + description);
}

Artifact throughDiskCache(const std::string& key, const std::function<Artifact()>& build) {
  const fs::path folder = cacheFolder(), file = folder / (key + kEntryExtension);
  if (folder.empty()) return build();
  if (auto stored = readEntry(file, key)) return std::move(*stored);
  Artifact artifact = build();
  writeEntry(file, key, artifact);
  if (key.starts_with("00")) dropOldestEntries(folder);  // One write in 256 pays for the look.
  return artifact;
}

}  // namespace cfopt::codegen

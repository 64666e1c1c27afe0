#include "support/files.h"

#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <sstream>

#include "cfopt/error.h"

namespace cfopt {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void failToWrite(const fs::path& path, const std::string& cause) {
  throw Error("cannot write " + path.string() + ": " + cause + "; check the folder and its free space");
}

void writeTo(const fs::path& file, const fs::path& shownAs, const std::function<void(std::ostream&)>& write) {
  std::ofstream stream(file, std::ios::binary);
  if (!stream) failToWrite(shownAs, std::strerror(errno));
  write(stream);
  stream.close();
  if (!stream) failToWrite(shownAs, std::strerror(errno));
}

void flushToDisk(const fs::path& file) {
  const int descriptor = ::open(file.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return;
  ::fsync(descriptor);
  ::close(descriptor);
}

/// A file in a folder that has no name until it is given one, so that a killed process leaves nothing behind.
class NamelessFile {
 public:
  explicit NamelessFile(const fs::path& folder)
      : descriptor_(::open((folder / ".").c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666)) {}
  ~NamelessFile() {
    if (descriptor_ >= 0) ::close(descriptor_);
  }
  NamelessFile(const NamelessFile&) = delete;
  NamelessFile& operator=(const NamelessFile&) = delete;

  /// Not every file system has them.
  bool exists() const { return descriptor_ >= 0 && ::access(path().c_str(), W_OK) == 0; }
  fs::path path() const { return "/proc/self/fd/" + std::to_string(descriptor_); }
  bool name(const fs::path& name) const {
    return ::linkat(AT_FDCWD, path().c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0;
  }

 private:
  int descriptor_;
};

}  // namespace

void writeAtomically(const fs::path& path, const std::function<void(std::ostream&)>& write) {
  std::error_code error;
  const fs::file_status old = fs::status(path, error);
  if (fs::is_directory(old)) throw Error("cannot write " + path.string() + ": it is a folder; give a file name");
  if (fs::is_other(old)) return writeTo(path, path, write);  // A pipe or a device cannot be replaced.

  static std::atomic<int> serial = 0;
  const fs::path target = fs::exists(old) ? fs::canonical(path) : path;
  const fs::path partial =
      target.parent_path() / (".cf-opt-" + std::to_string(::getpid()) + "-" + std::to_string(serial++) + ".part");
  try {
    const NamelessFile nameless(target.parent_path());
    const fs::path written = nameless.exists() ? nameless.path() : partial;
    writeTo(written, path, write);
    flushToDisk(written);
    if (written != partial && !nameless.name(partial))
      fs::copy_file(written, partial, fs::copy_options::overwrite_existing);
    if (fs::exists(old)) fs::permissions(partial, old.permissions(), error);
    fs::rename(partial, target, error);
    if (error) failToWrite(path, error.message());
  } catch (...) {
    fs::remove(partial, error);
    throw;
  }
}

void writeAtomically(const fs::path& path, std::string_view contents) {
  writeAtomically(path, [&](std::ostream& stream) { stream << contents; });
}

void writeZipAtomically(const fs::path& path, const std::function<void(const ZipSink&)>& write) {
  writeAtomically(path, [&](std::ostream& stream) {
    // libtorch's writer ends the process if a write fails while it unwinds, so it is never told: the stream is.
    write([&](const void* bytes, size_t count) {
      stream.write(static_cast<const char*>(bytes), static_cast<std::streamsize>(count));
      return count;
    });
  });
}

void requireReadableFile(const fs::path& path) {
  std::error_code error;
  if (fs::is_directory(path, error)) throw Error(path.string() + " is a folder; give the path of a file");
  if (::access(path.c_str(), R_OK) != 0) {
    throw Error("cannot read " + path.string() + ": " + std::strerror(errno) + "; check the path");
  }
}

std::string readFile(const fs::path& path) {
  requireReadableFile(path);
  std::ostringstream contents;
  contents << std::ifstream(path, std::ios::binary).rdbuf();
  return std::move(contents).str();
}

}  // namespace cfopt

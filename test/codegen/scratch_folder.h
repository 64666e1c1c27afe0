#pragma once

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <optional>
#include <sstream>

namespace cfopt::testing {

/// A new folder that is removed with its contents.
class ScratchFolder {
 public:
  ScratchFolder() {
    std::string pattern = std::filesystem::temp_directory_path() / "cfopt-test-XXXXXX";
    path = ::mkdtemp(pattern.data());
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ~ScratchFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path, ignored);
  }

  void write(const std::filesystem::path& name, const std::string& contents) const {
    std::ofstream(path / name, std::ios::binary) << contents;
  }
  std::string read(const std::filesystem::path& name) const {
    return (std::ostringstream() << std::ifstream(path / name, std::ios::binary).rdbuf()).str();
  }
  /// Runs a shell command there, and gives whether it succeeded. What it prints goes to the file "log".
  bool run(const std::string& command) const {
    const std::string line = "cd '" + path.string() + "' && (" + command + ") >log 2>&1";
    return std::system(line.c_str()) == 0;  // NOLINT(bugprone-command-processor)
  }

  std::filesystem::path path;
};

/// Sets an environment variable for as long as it lives.
class ScopedVariable {
 public:
  ScopedVariable(const char* name, const std::string& value) : name_(name) {
    if (const char* old = std::getenv(name)) old_ = old;
    ::setenv(name, value.c_str(), 1);
  }
  ScopedVariable(const ScopedVariable&) = delete;
  ~ScopedVariable() { old_ ? ::setenv(name_, old_->c_str(), 1) : ::unsetenv(name_); }

 private:
  const char* name_;
  std::optional<std::string> old_;
};

}  // namespace cfopt::testing

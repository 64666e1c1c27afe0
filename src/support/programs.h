// Running other programs: Python, for what only it can do, and Graphviz.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace cfopt {

/// Runs a program with its output sent to standard error, and gives its exit status, or 128 plus the signal that ended
/// it. If it cannot be started, gives nothing and sets errno.
std::optional<int> runProgram(std::vector<std::string> words);

/// The same for `python -m cfopt`, with the Python that CFOPT_PYTHON names. Throws Error if that cannot be started.
int runPackage(const std::vector<std::string>& arguments);
/// Runs it in the place of this process.
[[noreturn]] void becomePackage(const std::vector<std::string>& arguments);

/// A new folder that only this user can read, which goes with all that it holds.
class TemporaryFolder {
 public:
  TemporaryFolder();
  ~TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  std::filesystem::path operator/(const char* name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

}  // namespace cfopt

// A model holds the paths of the machine that scripted it. CI wants them relative to the repository.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace cfopt::linter {

class Repository {
 public:
  /// The nearest folder with a .git, from the current one upwards; or else the current one.
  Repository();
  explicit Repository(const std::filesystem::path& root);

  /// The path from the root of a file on this machine, if it lies below the root.
  std::optional<std::string> relative(const std::filesystem::path& file) const;

  /// The same for a source file that a model names. One from another checkout is found by the end of its path.
  std::optional<std::string> findSource(const std::string& recorded) const;

  /// A name for the source file that is the same on every machine.
  std::string portableName(const std::string& recorded) const;

  /// The source file as the user would open it from the current folder.
  std::string displayName(const std::string& recorded) const;

 private:
  std::filesystem::path root_;
};

}  // namespace cfopt::linter

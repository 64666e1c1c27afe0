#include "lint/repository.h"

#include <algorithm>

#include "cfopt/error.h"

namespace cfopt::linter {
namespace {

namespace fs = std::filesystem;

fs::path enclosingCheckout() {
  std::error_code error;
  for (fs::path folder = fs::current_path(); folder.has_relative_path(); folder = folder.parent_path()) {
    if (fs::exists(folder / ".git", error)) return folder;
  }
  return fs::current_path();
}

std::string withForwardSlashes(std::string path) {
  std::ranges::replace(path, '\\', '/');
  return path;
}

/// The path within Python's folder of installed packages, if it lies in one.
std::optional<std::string> installedName(const std::string& path) {
  for (const std::string_view folder : {"/site-packages/", "/dist-packages/"}) {
    if (const size_t at = path.rfind(folder); at != std::string::npos) return path.substr(at + folder.size());
  }
  return std::nullopt;
}

}  // namespace

Repository::Repository() : Repository(enclosingCheckout()) {}

Repository::Repository(const fs::path& root) {
  std::error_code error;
  root_ = fs::canonical(root, error);
  if (!fs::is_directory(root_, error))
    throw Error(root.string() + " is not a folder; give the repository's top folder");
}

std::optional<std::string> Repository::relative(const fs::path& file) const {
  std::error_code error;
  const fs::path path = fs::weakly_canonical(fs::absolute(file, error), error).lexically_relative(root_);
  if (path.empty() || *path.begin() == "..") return std::nullopt;
  return path.generic_string();
}

std::optional<std::string> Repository::findSource(const std::string& recorded) const {
  const std::string path = withForwardSlashes(recorded);
  std::error_code error;
  // An installed file counts only under its whole name, or any utils.py would pass for it.
  if (const auto installed = installedName(path)) {
    for (const std::string& candidate : {*installed, "src/" + *installed}) {
      if (fs::is_regular_file(root_ / candidate, error)) return relative(root_ / candidate);
    }
    return std::nullopt;
  }
  if (path.starts_with('/')) {
    if (auto inside = relative(path)) return inside;
  }
  for (size_t start = path.find_first_not_of('/'); start < path.size();) {
    if (const fs::path candidate = root_ / path.substr(start); fs::is_regular_file(candidate, error)) {
      return relative(candidate);
    }
    start = path.find_first_not_of('/', path.find('/', start));
  }
  return std::nullopt;
}

std::string Repository::portableName(const std::string& recorded) const {
  if (auto source = findSource(recorded)) return *source;
  const std::string path = withForwardSlashes(recorded);
  return installedName(path).value_or(path.substr(path.rfind('/') + 1));
}

std::string Repository::displayName(const std::string& recorded) const {
  const auto source = findSource(recorded);
  return source ? (root_ / *source).lexically_proximate(fs::current_path()).string() : recorded;
}

}  // namespace cfopt::linter

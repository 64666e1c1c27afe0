#include "lint/search.h"

#include <fnmatch.h>

#include "archive/file_kind.h"
#include "cfopt/error.h"
#include "lint/factory.h"
#include "lint/repository.h"

namespace cfopt::linter {
namespace {

namespace fs = std::filesystem;

bool hasModelExtension(const fs::path& path) {
  static const std::set<fs::path> extensions = {".pt", ".pt2", ".pth", ".jit", ".ptl", ".torchscript"};
  return extensions.contains(path.extension());
}

bool isHiddenOrInstalled(const fs::path& path) {
  const std::string name = path.filename().string();
  return name.starts_with('.') || name == "site-packages" || name == "node_modules";
}

/// A pattern matches whole names anywhere in the path from its folder. Outside that folder the path starts at the
/// repository's root, so that the names of the folders above never count. One that starts with `..` or `/` has one
/// place.
bool matches(const ExcludedPattern& pattern, const fs::path& path) {
  const fs::path absolute = fs::absolute(path).lexically_normal();
  if (pattern.text.starts_with("../") || pattern.text.starts_with('/')) {
    const fs::path place = (fs::absolute(pattern.folder / pattern.text) / "x").lexically_normal().parent_path();
    if (fnmatch(place.c_str(), absolute.c_str(), FNM_LEADING_DIR) == 0) return true;
  }
  std::string shown = absolute.lexically_proximate(fs::absolute(pattern.folder / ".").lexically_normal());
  if (shown.starts_with(".."))
    shown = Repository().relative(path).value_or(absolute.lexically_proximate(fs::current_path()));
  const std::string names = (fs::path("*") / pattern.text / "x").lexically_normal().parent_path().string();
  return fnmatch(names.c_str(), ('/' + shown).c_str(), FNM_LEADING_DIR) == 0;
}

class Search {
 public:
  Search(const Exclusions& exclusions, Run& run) : exclusions_(exclusions), run_(run) {}

  void add(const std::string& path) {
    if (path.empty()) throw Error("a path is empty; name a model or a folder");
    if (exclusions_.areForced && !namesFactory(path) && (isExcluded(path) || isMeantAsNoModel(path))) return;
    if (std::error_code error; !fs::is_directory(path, error)) return addFile(path);
    const size_t before = files_;
    hasExcluded_ = false;
    addFolder(path);
    if (files_ > before) return;
    run_.errors.push_back({path, path + " holds no TorchScript file or .pt2 file" +
                                     (hasExcluded_ ? " that is not excluded; name another folder, or change `exclude`"
                                                   : "; save one with cfopt.script(model).save(path)")});
  }

  const std::vector<std::string>& found() const { return found_; }

 private:
  bool isExcluded(const fs::path& path) {
    const bool is = std::ranges::any_of(exclusions_.patterns, [&](const auto& each) { return matches(each, path); });
    hasExcluded_ |= is;
    return is;
  }

  void addFile(const fs::path& path) {
    ++files_;
    if (seen_.insert(fs::absolute(path).lexically_normal()).second) found_.push_back(path);
  }

  void addFolder(const fs::path& folder) {
    std::error_code error;
    std::vector<fs::directory_entry> entries;
    for (fs::directory_iterator at(folder, error); at != fs::directory_iterator(); at.increment(error)) {
      entries.push_back(*at);
    }
    if (error) run_.errors.push_back({folder.string(), "cannot list " + folder.string() + ": " + error.message()});
    std::ranges::sort(entries);
    for (const fs::directory_entry& entry : entries) {
      if (isHiddenOrInstalled(entry) || isExcluded(entry)) continue;
      if (entry.is_directory(error)) {
        if (!entry.is_symlink(error)) addFolder(entry);
      } else if (hasModelExtension(entry) && !entry.is_other(error) && !isMeantAsNoModel(entry)) {
        addFile(entry.path().lexically_normal());
      }
    }
  }

  const Exclusions& exclusions_;
  Run& run_;
  std::vector<std::string> found_;
  std::set<fs::path> seen_;
  size_t files_ = 0;  // Those met twice too.
  bool hasExcluded_ = false;
};

}  // namespace

std::vector<std::string> findModels(const std::vector<std::string>& paths, const Exclusions& exclusions, Run& run) {
  Search search(exclusions, run);
  for (const std::string& path : paths) search.add(path);
  return search.found();
}

}  // namespace cfopt::linter

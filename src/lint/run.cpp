#include "lint/run.h"

#include <caffe2/serialize/inline_container.h>
#include <fnmatch.h>

#include <fstream>

#include "cfopt/error.h"
#include "lint/selection.h"
#include "lint/text.h"
#include "support/errors.h"
#include "support/progress.h"

namespace cfopt::linter {
namespace {

namespace fs = std::filesystem;

bool hasModelExtension(const fs::path& path) {
  static const std::set<fs::path> extensions = {".pt", ".pt2", ".pth", ".jit", ".ptl", ".torchscript"};
  return extensions.contains(path.extension());
}

/// Checkpoints share the extensions of models. A file that is damaged is neither, and must not pass unseen.
bool isCheckpoint(const fs::path& path) {
  if (std::ifstream(path, std::ios::binary).get() == 0x80) return true;  // A bare pickle.
  try {
    caffe2::serialize::PyTorchStreamReader reader(path.string());
    return reader.hasRecord("data.pkl") && !reader.hasRecord("constants.pkl");
  } catch (const c10::Error&) {
    return false;
  }
}

bool isHiddenOrInstalled(const fs::path& path) {
  const std::string name = path.filename().string();
  return name.starts_with('.') || name == "site-packages" || name == "node_modules";
}

/// A pattern matches whole names anywhere in the path from the current folder.
bool isExcluded(const fs::path& path, const std::vector<std::string>& exclude) {
  const std::string whole =
      '/' + fs::absolute(path).lexically_normal().lexically_proximate(fs::current_path()).string();
  return std::ranges::any_of(exclude, [&](const std::string& pattern) {
    const std::string names = (fs::path("*") / pattern / "x").lexically_normal().parent_path().string();
    return fnmatch(names.c_str(), whole.c_str(), FNM_LEADING_DIR) == 0;
  });
}

void addModelsIn(const fs::path& folder, const std::vector<std::string>& exclude, std::vector<fs::path>& files,
                 Run& run) {
  std::error_code error;
  std::vector<fs::directory_entry> entries;
  for (fs::directory_iterator at(folder, error); at != fs::directory_iterator(); at.increment(error)) {
    entries.push_back(*at);
  }
  if (error) run.errors.push_back({folder.string(), "cannot list " + folder.string() + ": " + error.message()});
  std::ranges::sort(entries);
  for (const fs::directory_entry& entry : entries) {
    if (isHiddenOrInstalled(entry) || isExcluded(entry, exclude)) continue;
    if (entry.is_directory(error)) {
      if (!entry.is_symlink(error)) addModelsIn(entry, exclude, files, run);
    } else if (hasModelExtension(entry) && !entry.is_other(error) && !isCheckpoint(entry)) {
      files.push_back(entry.path().lexically_normal());
    }
  }
}

void appendNew(std::vector<std::string>& list, const std::vector<std::string>& more) {
  for (const std::string& item : more) {
    if (std::ranges::count(list, item) == 0) list.push_back(item);
  }
}

void mergeSharedLines(std::vector<Finding>& findings) {
  const auto key = [](const Finding& f) { return std::tie(f.location.file, f.location.line, f.rule, f.location.text); };
  std::ranges::stable_sort(findings, {}, key);
  std::vector<Finding> merged;
  for (Finding& finding : findings) {
    if (merged.empty() || finding.location.line == 0 || key(merged.back()) != key(finding)) {
      merged.push_back(std::move(finding));
      continue;
    }
    Finding& kept = merged.back();
    appendNew(kept.models, finding.models);
    appendNew(kept.modules, finding.modules);
    appendNew(kept.breaks, finding.breaks);
    const auto isLeft = [&](const std::string& target) {
      return std::ranges::count(finding.breaks, target) > std::ranges::count(finding.curedFor, target);
    };
    if (std::erase_if(kept.curedFor, isLeft) > 0) kept.help = finding.help;
  }
  findings = std::move(merged);
}

}  // namespace

Run lintPaths(const std::vector<std::string>& paths, const LintOptions& options, const Exclusions& exclusions) {
  const Selection checkedOnce(options);
  Run run;
  std::vector<fs::path> files;
  for (const std::string& path : paths) {
    if (path.empty()) throw Error("a path is empty; name a model or a folder");
    if (exclusions.areForced && (isExcluded(path, exclusions.patterns) || isCheckpoint(path))) continue;
    if (std::error_code error; !fs::is_directory(path, error)) {
      files.emplace_back(path);
      continue;
    }
    const size_t before = files.size();
    addModelsIn(path, exclusions.patterns, files, run);
    if (files.size() > before) continue;
    run.errors.push_back(
        {path, path + " holds no TorchScript file or .pt2 file; save one with cfopt.script(model).save(path)"});
  }
  std::set<fs::path> seen;
  for (const fs::path& file : files) {
    if (!seen.insert(fs::absolute(file).lexically_normal()).second) continue;
    reportProgress("linting " + printable(file.string()));
    try {
      LintReport report = lintFile(file, options);
      ++run.models;
      std::ranges::move(report.findings, std::back_inserter(run.findings));
      for (std::string& note : report.notes) run.notes.push_back({file.string(), std::move(note)});
    } catch (const std::exception& error) {
      const std::string message = messageOf(error);
      const bool namesFile = message.find(file.string()) != std::string::npos;
      run.errors.push_back({file.string(), namesFile ? message : file.string() + ": " + message});
    }
  }
  mergeSharedLines(run.findings);
  return run;
}

}  // namespace cfopt::linter

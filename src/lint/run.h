// One run of lint over many files.
#pragma once

#include "cfopt/lint.h"

namespace cfopt::linter {

struct FileMessage {
  std::string model;  // Empty if it is about the run as a whole.
  std::string text;
};

struct Run {
  size_t models = 0;              // Those that were read.
  std::vector<Finding> findings;  // A line that several models share is one finding.
  std::vector<FileMessage> notes, errors;
  size_t known = 0;  // Findings that the baseline keeps quiet.
};

struct ExcludedPattern {
  std::string text;
  std::filesystem::path folder;  // That of the settings which give it. Empty for the current one.
};

/// In a folder, checkpoints and Python's .pth files are passed over, and so are the paths that match a pattern.
struct Exclusions {
  std::vector<ExcludedPattern> patterns;
  bool areForced = false;  // Also among the files that are named, as a hook names all that changed.
};

/// Lints files, folders and factories. What goes wrong with one file is among the errors, and does not stop the others.
Run lintPaths(const std::vector<std::string>& paths, const LintOptions& options, const Exclusions& exclusions);

}  // namespace cfopt::linter

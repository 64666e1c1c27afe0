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

/// Lints files, and the models in folders but for the paths that match a pattern of `exclude`. What goes wrong with
/// one file is among the errors, and does not stop the others.
Run lintPaths(const std::vector<std::string>& paths, const LintOptions& options,
              const std::vector<std::string>& exclude);

}  // namespace cfopt::linter

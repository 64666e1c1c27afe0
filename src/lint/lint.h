// Lint of one model, for a run that has others.
#pragma once

#include "cfopt/lint.h"
#include "lint/ignore_comments.h"

namespace cfopt::linter {

/// A comment is of no use only if no model of the run needs it, so the notes leave the comments out.
struct ModelReport {
  LintReport report;
  CommentUses comments;
};

ModelReport lintModelFile(const std::filesystem::path& path, const LintOptions& options);

}  // namespace cfopt::linter

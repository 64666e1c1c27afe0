// Settings from cf-opt.toml, or from [tool.cf-opt] in pyproject.toml.
#pragma once

#include "lint/run.h"

namespace cfopt::linter {

struct Settings {
  LintOptions options;
  std::vector<ExcludedPattern> exclude;
  std::filesystem::path baseline;  // Empty if there is none.
  std::vector<FileMessage> notes;  // Tables and files that seem meant for cf-opt, and are not read.
};

/// Throws Error with the line of what is wrong.
Settings readSettings(const std::filesystem::path& path);

/// Those of the nearest folder that has any, from the current one upwards; or else the defaults.
Settings findSettings();

}  // namespace cfopt::linter

// Settings from cf-opt.toml, or from [tool.cf-opt] in pyproject.toml.
#pragma once

#include "cfopt/lint.h"

namespace cfopt::linter {

struct Settings {
  LintOptions options;
  std::vector<std::string> exclude;
  std::filesystem::path baseline;  // Empty if there is none.
};

/// Throws Error with the line of what is wrong.
Settings readSettings(const std::filesystem::path& path);

/// Those of the nearest folder that has any, from the current one upwards; or else the defaults.
Settings findSettings();

}  // namespace cfopt::linter

// `package.module:factory`: a Python function that returns a model and its example arguments.
#pragma once

#include "lint/lint.h"

namespace cfopt::linter {

/// A file of that name comes first, so that no list of files can make lint run code.
bool namesFactory(const std::string& path);

/// Has Python call the function and capture its model, and lints that. Throws Error if it fails.
ModelReport lintFactory(const std::string& name, const LintOptions& options);

}  // namespace cfopt::linter

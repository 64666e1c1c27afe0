// Known findings. They are told by rule, file and code, so that they stay known when lines move.
#pragma once

#include "lint/repository.h"
#include "lint/run.h"

namespace cfopt::linter {

void writeBaseline(const std::filesystem::path& path, const std::vector<Finding>& findings,
                   const Repository& repository);

/// Takes the known findings out of the run. Throws Error if the file is no baseline.
void applyBaseline(const std::filesystem::path& path, Run& run, const Repository& repository);

}  // namespace cfopt::linter

// Which files lint reads, of those that are named and those in folders.
#pragma once

#include "lint/run.h"

namespace cfopt::linter {

/// The files and factories that `paths` stand for, each once. A folder that gives none is among the run's errors.
std::vector<std::string> findModels(const std::vector<std::string>& paths, const Exclusions& exclusions, Run& run);

}  // namespace cfopt::linter

// The ways to print a run. Whatever comes from a model stays plain text in each.
#pragma once

#include "lint/repository.h"
#include "lint/run.h"

namespace cfopt::linter {

/// Errors are left to the caller, for standard error.
std::string formatText(const Run& run, const Repository& repository, bool colour);
std::string formatJson(const Run& run, const Repository& repository);
std::string formatSarif(const Run& run, const Repository& repository);
/// Workflow commands, which GitHub Actions shows beside the code.
std::string formatGithub(const Run& run, const Repository& repository);

/// One finding, as formatText shows it.
std::string formatFinding(const Finding& finding, const Repository& repository, bool colour = false);

/// The lines below a finding's source: its submodules, its chain, the harm and the help.
std::vector<std::pair<std::string, std::string>> detailsOf(const Finding& finding, const Repository& repository);

/// All that a finding says, its rule and place too: a job's log shows this text alone.
std::string annotationOf(const Finding& finding, const Repository& repository);

/// The marked part of a line in characters from 1, the end being past it.
std::pair<size_t, size_t> columnsOf(const Location& location);

}  // namespace cfopt::linter

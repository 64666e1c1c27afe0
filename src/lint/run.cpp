#include "lint/run.h"

#include "lint/factory.h"
#include "lint/search.h"
#include "lint/selection.h"
#include "lint/text.h"
#include "support/errors.h"
#include "support/progress.h"

namespace cfopt::linter {
namespace {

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
  CommentUses comments;
  std::map<IgnoredWord, std::string> firstModelWith;
  for (const std::string& model : findModels(paths, exclusions, run)) {
    reportProgress("linting " + printable(model));
    try {
      auto [report, uses] = namesFactory(model) ? lintFactory(model, options) : lintModelFile(model, options);
      ++run.models;
      for (Finding& finding : report.findings) finding.models = {model};
      std::ranges::move(report.findings, std::back_inserter(run.findings));
      for (std::string& note : report.notes) run.notes.push_back({model, std::move(note)});
      for (const auto& [word, isUsed] : uses) {
        comments[word] |= isUsed;
        firstModelWith.emplace(word, model);
      }
    } catch (const std::exception& error) {
      const std::string message = messageOf(error);
      run.errors.push_back(
          {model, message.find(model) != std::string::npos ? message : c10::str(model, ": ", message)});
    }
  }
  for (const auto& [word, isUsed] : comments) {
    if (!isUsed) run.notes.push_back({firstModelWith.at(word), word.complaint()});
  }
  mergeSharedLines(run.findings);
  return run;
}

}  // namespace cfopt::linter

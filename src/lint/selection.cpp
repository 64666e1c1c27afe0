#include "lint/selection.h"

namespace cfopt::linter {

Selection::Selection(const LintOptions& options) : targets_(parseTargets(options.targets)) {
  const Rule* optional = &ruleOf(RuleId::ShapeBranch);
  for (const Rule& rule : allRules()) {
    if (&rule == optional ? options.dynamicShapes : options.select.empty()) rules_.insert(&rule);
  }
  for (const std::string& word : options.select) rules_.insert(&requireRule(word));
  for (const std::string& word : options.ignore) rules_.erase(&requireRule(word));
}

}  // namespace cfopt::linter

#include "lint/selection.h"

#include "lint/text.h"

namespace cfopt::linter {

Selection::Selection(const LintOptions& options) : targets_(parseTargets(options.targets)) {
  const Rule* optional = &ruleOf(RuleId::ShapeBranch);
  for (const Rule& rule : allRules()) {
    if (&rule == optional ? options.dynamicShapes : options.select.empty()) rules_.insert(&rule);
  }
  for (const std::string& word : options.select) rules_.insert(&requireRule(word));
  for (const std::string& word : options.ignore) rules_.erase(&requireRule(word));
}

std::vector<std::string> ignoredOn(std::string_view line) {
  const std::string_view code = codeOf(line);
  std::string_view rest = code.empty() ? line : line.substr(code.data() + code.size() - line.data());
  rest.remove_prefix(std::min(rest.find("cf-opt:"), rest.size()));
  for (const std::string_view word : {"cf-opt:", "ignore", "["}) {
    if (!rest.starts_with(word)) return {};
    rest = trimmed(rest.substr(word.size()));
  }
  return splitAtCommas(rest.substr(0, rest.find(']')));
}

}  // namespace cfopt::linter

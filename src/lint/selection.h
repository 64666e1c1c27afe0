// Which findings the user wants to hear of.
#pragma once

#include "cfopt/lint.h"
#include "lint/rules.h"

namespace cfopt::linter {

class Selection {
 public:
  /// Throws Error for an unknown rule or target.
  explicit Selection(const LintOptions& options);

  Targets targets() const { return targets_; }
  bool includes(RuleId rule) const { return rules_.contains(&ruleOf(rule)); }

 private:
  Targets targets_;
  std::set<const Rule*> rules_;
};

}  // namespace cfopt::linter

#include "lint/rules.h"

#include <c10/util/StringUtil.h>

#include <algorithm>
#include <cctype>

#include "cfopt/error.h"
#include "lint/text.h"

namespace cfopt::linter {
namespace {

constexpr std::pair<std::string_view, Targets> kTargetNames[] = {
    {"trace", kTrace}, {"vmap", kVmap}, {"export", kExport}, {"cuda-graph", kCudaGraph}};

bool equalsInAnyCase(std::string_view a, std::string_view b) {
  return std::ranges::equal(a, b, [](unsigned char x, unsigned char y) { return std::tolower(x) == std::tolower(y); });
}

}  // namespace

Targets parseTargets(const std::vector<std::string>& names) {
  Targets targets = names.empty() ? kAllTargets : 0;
  for (const std::string& name : names) {
    const auto* found = std::ranges::find_if(kTargetNames, [&](const auto& row) { return row.first == name; });
    if (found == std::end(kTargetNames)) {
      throw Error("there is no target `" + name + "`; choose among " + c10::Join(", ", targetNames(kAllTargets)));
    }
    targets |= found->second;
  }
  return targets;
}

std::vector<std::string> targetNames(Targets targets) {
  std::vector<std::string> names;
  for (const auto& [name, target] : kTargetNames) {
    if ((targets & target) != 0) names.emplace_back(name);
  }
  return names;
}

const Rule& ruleOf(RuleId id) {
  return allRules()[static_cast<size_t>(id)];
}

const Rule* findRule(std::string_view word) {
  for (const Rule& rule : allRules()) {
    if (equalsInAnyCase(word, rule.code) || equalsInAnyCase(word, rule.name)) return &rule;
  }
  return nullptr;
}

const Rule& requireRule(std::string_view word) {
  if (const Rule* rule = findRule(word)) return *rule;
  throw Error("there is no rule `" + std::string(word) + "`; `cf-opt explain` lists the rules, " +
              std::string(allRules().front().code) + " to " + std::string(allRules().back().code));
}

std::string explain(const Rule& rule) {
  std::ostringstream page;
  page << "## " << rule.code << ' ' << rule.name << "\n\n"
       << asSentence(rule.summary) << " Breaks " << c10::Join(", ", targetNames(rule.targets)) << ".\n\n"
       << asSentence(rule.harm) << "\n\n"
       << rule.details << "\n\nBad:\n\n```python" << rule.bad << "```\n\n"
       << asSentence(rule.rewrite) << "\n\n```python" << rule.good << "```\n";
  return page.str();
}

}  // namespace cfopt::linter

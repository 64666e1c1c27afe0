// The rules and the targets that they break. Codes and names are stable: baselines and comments hold them.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace cfopt::linter {

using Targets = uint8_t;
inline constexpr Targets kTrace = 1, kVmap = 2, kExport = 4, kCudaGraph = 8;
/// Those that record one run and replay it.
inline constexpr Targets kRecorders = kTrace | kExport | kCudaGraph;
inline constexpr Targets kAllTargets = kRecorders | kVmap;

/// No names means all targets. Throws Error for an unknown one.
Targets parseTargets(const std::vector<std::string>& names);
std::vector<std::string> targetNames(Targets targets);

/// In the order of the table.
enum class RuleId : uint8_t {
  DataBranch,
  DataLoop,
  DataRead,
  DataShape,
  ModuleState,
  ConditionalWrite,
  ConditionalRaise,
  ConditionalRandom,
  ConditionalCollective,
  UnusedCall,
  HiddenTensor,
  ShapeBranch,
};

struct Rule {
  std::string_view code, name, summary;
  Targets targets;
  std::string_view harm;     // What will go wrong.
  std::string_view rewrite;  // What to do about it by hand.
  std::string_view details;
  std::string_view bad, good;  // Python that defines `model`, which takes a float vector.
};

std::span<const Rule> allRules();
const Rule& ruleOf(RuleId id);

/// By code or name, in any case. Null if there is none.
const Rule* findRule(std::string_view word);
/// The same, but throws Error with the choices.
const Rule& requireRule(std::string_view word);

/// The rule's page, as Markdown.
std::string explain(const Rule& rule);

}  // namespace cfopt::linter

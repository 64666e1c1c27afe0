#include "lint/cures.h"

#include "lower/for_arguments.h"
#include "support/errors.h"
#include "support/location.h"

namespace cfopt::linter {

Hazards findHazards(const Facts& facts) {
  Hazards hazards;
  for (const auto check : {checkData, checkState, checkEffects, checkScripting}) check(facts, hazards);
  return hazards;
}

void Leftovers::lower() {
  try {
    const bool isBounded = target_ == Target::Vmap && entry_.self.isModule();
    std::optional<LoweredGraph> bounded =
        isBounded ? lowerAtBounds(*entry_.function, entry_.self.toModule(), {}) : std::nullopt;
    const LoweredGraph lowered =
        bounded && bounded->remarks.empty() ? *bounded : lowerGraph(graphOf(*entry_.function), {.target = target_});
    for (const Remark& remark : lowered.remarks) remarks_.emplace(lineOf(remark.location), remark);
    // A remark stands where a number does harm, which may be far from the line that reads it.
    const Facts facts(lowered.graph, entry_);
    for (const Hazard& hazard : findHazards(facts)) {
      if ((hazard.targets & (target_ == Target::Vmap ? kVmap : kTrace)) != 0)
        hazards_.insert(lineOf(locate(hazard.node)));
    }
  } catch (const std::exception& error) {
    refusal_ = Remark{.reason = lastLineOf(error)};
  }
}

std::optional<Remark> Leftovers::whyLeft(const Hazard& hazard) {
  if (hazard.rule == RuleId::UnusedCall || hazard.rule == RuleId::ShapeBranch) return Remark{};
  if (!std::exchange(isLowered_, true)) lower();
  if (refusal_) return refusal_;
  const Line line = lineOf(locate(hazard.node));
  if (hazard.rule != RuleId::HiddenTensor) {
    if (remarks_.contains(line)) return remarks_.at(line);
    const auto around = hazard.control != nullptr ? remarks_.find(lineOf(locate(hazard.control))) : remarks_.end();
    if (around != remarks_.end()) return around->second;
  }
  return hazards_.contains(line) ? std::optional(Remark{}) : std::nullopt;
}

}  // namespace cfopt::linter

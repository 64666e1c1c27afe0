// Whether lowering cures a finding, learned by lowering the method rather than by a second opinion.
#pragma once

#include "cfopt/lower.h"
#include "lint/checks.h"

namespace cfopt::linter {

/// Every hazard of the method but those of CF012, which are many and rarely wanted.
Hazards findHazards(const Facts& facts);

/// What one target's lowering leaves of a method. It lowers on first use.
class Leftovers {
 public:
  Leftovers(Entry entry, Target target) : entry_(std::move(entry)), target_(target) {}

  /// Why the hazard outlasts lowering, or nothing if it does not. The remark is empty if lowering gives no reason.
  std::optional<Remark> whyLeft(const Hazard& hazard);

 private:
  using Line = std::pair<std::string, int>;
  void lower();
  static Line lineOf(const Location& location) { return {location.file, location.line}; }

  Entry entry_;
  Target target_;
  bool isLowered_ = false;
  std::optional<Remark> refusal_;  // Of the whole method.
  std::map<Line, Remark> remarks_;
  std::set<Line> hazards_;
};

}  // namespace cfopt::linter

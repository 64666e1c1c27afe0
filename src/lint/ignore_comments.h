// `# cf-opt: ignore[RULE]` on any line of a statement silences that rule on all its lines.
#pragma once

#include <map>
#include <set>

#include "cfopt/location.h"
#include "lint/rules.h"
#include "support/jit.h"

namespace cfopt::linter {

/// One word in the brackets of a comment.
struct IgnoredWord {
  std::string file;
  int line;
  std::string word;  // Empty if the comment has none.

  auto operator<=>(const IgnoredWord&) const = default;
  /// What to tell the user if it silenced nothing.
  std::string complaint() const;
};

/// Whether each word on code that a model runs has silenced something.
using CommentUses = std::map<IgnoredWord, bool>;

class IgnoreComments {
 public:
  /// Reads the source that the nodes came from.
  void read(const std::vector<Node*>& nodes);
  /// Whether a comment silences the rule there. That counts as a use of it.
  bool silence(const Location& place, const Rule& rule);

  const CommentUses& uses() const { return uses_; }

 private:
  using Line = std::pair<std::string, int>;

  void readSource(torch::jit::Source& source);

  std::set<std::shared_ptr<torch::jit::Source>> sources_;
  std::map<Line, std::set<IgnoredWord>> covering_;
  std::map<Line, std::set<IgnoredWord>> meantFor_;  // Also those on the line or block head above it, which miss it.
  CommentUses uses_;
};

}  // namespace cfopt::linter

// Why a data-dependent If or Loop cannot be lowered faithfully.
#pragma once

#include "analysis/dependence.h"
#include "cfopt/lower.h"

namespace cfopt {

class Obstacles {
 public:
  Obstacles(Graph& graph, const Aliases& aliases, const Dependence& dependence);

  /// The reason that an If, a Loop or a select by data must stay, or null.
  const Remark* find(const Node* node) const;

 private:
  void block(const Node* node, const std::string& reason, const std::string& remedy);
  void blockOwners(const Node* cause, const std::string& deed, const std::string& remedy, Value* unlessLocal = nullptr);
  void checkEffects(Node* node);
  void checkResults(Node* node);
  void checkCopies();

  const Aliases& aliases_;
  const Dependence& dependence_;
  std::unordered_map<const Node*, Remark> remarks_;
};

/// "branch" or "loop".
const char* nounOf(const Node* controlFlow);

}  // namespace cfopt

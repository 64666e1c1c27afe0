// One method, inlined and analysed, as the rules and the drawing see it.
#pragma once

#include "analysis/dependence.h"
#include "cfopt/location.h"
#include "lint/entries.h"
#include "lint/rules.h"

namespace cfopt::linter {

struct Facts {
  explicit Facts(const Entry& method);
  /// `lowered` is what lowering made of the method. Its helpers stay calls, since they hold no hazard.
  Facts(GraphPtr lowered, Entry method);

  /// The targets that a Python value breaks by following tensor data. None if it follows the module's state alone.
  Targets brokenBy(const Value* value) const;
  /// The same for the path through an If or the trips of a Loop.
  Targets brokenByControl(const Node* node) const;
  /// Whether a Python value follows state that the method changes, and no data that is new in this call.
  bool followsOnlyState(const Value* value) const;

  /// The first condition of an If or Loop that `accepts` takes, or null.
  static const Value* conditionWhere(const Node* node, const std::function<bool(const Value*)>& accepts);

  Entry entry;
  GraphPtr graph;
  std::vector<Node*> nodes;
  Aliases aliases;
  Dependence batched;   // As vmap sees it.
  Dependence recorded;  // As a tracer does.
};

/// The node's line with its condition marked, if it is an If or Loop. For code inside PyTorch it is the user's call.
/// Traced code has lines but no text.
Location placeOf(const Node* node);

/// Whether torch.jit.trace made the node.
bool wasTraced(const Node* node);

/// Whether an If or Loop only carries out a `break`, `continue` or `return`, and so has no line of its own.
bool followsExitFlag(const Node* node);

}  // namespace cfopt::linter

// Which values a backward pass reaches. Autograd never visits a value that no result depends on, so an infinite
// derivative there does no harm. A gradient of zero would turn it into NaN.
#pragma once

#include "analysis/gradient_flow.h"

namespace cfopt::translate {

/// Of the runs of the block that defines a value.
enum class Often : uint8_t { Never, Sometimes, Always };

class Reach {
 public:
  /// The pass goes back through `nodes`, from the values that are `given` a gradient.
  Reach(const Nodes& nodes, ActiveValues active, const std::vector<const Value*>& given);

  Often of(const Value* value) const { return lookUp(found_, value); }
  bool isActive(const Value* value) const { return active_.contains(value); }
  /// Whether any result of the node is ever reached.
  bool includes(const Node* node) const;

 private:
  using Reached = std::unordered_map<const Value*, Often>;

  static Often lookUp(const Reached& reached, const Value* value);
  void raise(Reached& reached, const Value* value, Often often) const;
  /// Gives how often a run of the block reaches its parameters, and the values from outside it.
  Reached visit(const Block* block, const std::vector<Often>& outputs);
  void visit(const Nodes& nodes, Reached& reached);
  void visitIf(const Node* node, Reached& reached);
  void visitLoop(const Node* node, Reached& reached);

  ActiveValues active_;
  Reached found_;
};

}  // namespace cfopt::translate

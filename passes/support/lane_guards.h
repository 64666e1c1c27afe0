// Keeps dead lanes from doing harm: no write, no error, no NaN in a gradient.
#pragma once

#include "analysis/dependence.h"
#include "passes/support/emitter.h"

namespace cfopt {

/// The lanes that run a block.
struct Mask {
  Value* live;     // A 0-d bool tensor.
  Value* partial;  // A bool: whether some lane may be dead.
  Block* block;    // The side or loop body that the mask belongs to.
  bool isGuarded;  // The block runs only when some lane is live.
};

/// Built on the graph before it is rewritten. Nodes must be guarded in program order, and not yet moved.
class LaneGuards {
 public:
  LaneGuards(Graph& graph, bool forTracer);

  void guard(Node* node, const Mask& mask);
  /// Makes the changes that would have hidden a value from the analyses.
  void finish();

 private:
  bool passesGradient(Value* value) const;
  bool needsCut(Value* value, const Mask& mask) const;
  Value* cut(Value* value, Node* user, const Mask& mask);
  void guardGradients(Node* node, const std::vector<Value*>& written, const Mask& mask);
  void guardValues(Node* node, const std::vector<Value*>& operands, const Mask& mask) const;
  void guardWrite(Node* node, Value* target, const Mask& mask);

  Aliases aliases_;
  Dependence dependence_;
  ValueSet fromWeightsAlone_;
  std::unordered_map<Value*, const Block*> cutWithin_;  // No gradient of a dead lane gets past it, in this block.
  std::vector<std::pair<Value*, Mask>> products_;
  std::vector<Node*> replaced_;
  std::map<std::pair<Value*, const Block*>, Value*> cuts_;
};

}  // namespace cfopt

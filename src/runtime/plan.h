// Cuts the blocks of a graph that is not one kernel into steps: kernels, ATen calls, and the control flow between them.
#pragma once

#include "analysis/aliases.h"
#include "runtime/interpreter.h"
#include "runtime/specialisation.h"

namespace cfopt {

struct Step {
  enum class Kind : uint8_t {
    Region,       // Nodes to try as one kernel. Where that fails, Plan::split cuts them further.
    Operator,     // One call of ATen, or for a single sample any run of nodes without blocks.
    View,         // An operator that does not touch the elements, so that nothing need be gathered for it.
    Plumbing,     // Builds or takes apart a container.
    ControlFlow,  // An If or Loop that the executor follows itself.
  };

  Kind kind;
  std::vector<Node*> nodes;
  std::vector<Value*> inputs;   // Without constants.
  std::vector<Value*> outputs;  // Those that are used later.
  std::vector<Value*> dying;    // Not used after this step.

  // Unless it is ControlFlow: a copy of the nodes as a graph of their own, and the means to run that.
  GraphPtr graph;
  std::optional<Interpreter> interpreter;
  std::optional<KernelCache> kernels;

  /// Which of `nodes` a node of `graph` came from or lies in; the first if there is none.
  Node* originalOf(const Node* copy) const;
};

using Steps = std::vector<Step>;

/// Steps are made on first use. Several threads may share a plan.
class Plan {
 public:
  /// `isBatched` is by input of the graph. If none is, the plan is for a single sample.
  Plan(GraphPtr graph, const std::vector<bool>& isBatched, bool fastmath);

  Graph& graph() const { return *graph_; }
  const Aliases& aliases() const { return aliases_; }
  bool isSingle() const { return isSingle_; }
  /// Whether the value may differ from sample to sample.
  bool varies(const Value* value) const { return varying_.contains(value); }
  /// Why the executor cannot run the graph faithfully, if it cannot.
  const std::optional<translate::Refusal>& refusal() const { return refusal_; }

  const Steps& stepsOf(Block* block) const;
  /// The nodes of a Region, with `culprit` kept out of kernels.
  const Steps& split(const Step& region, const Node* culprit) const;

 private:
  bool spreadVariation(Block* block);
  bool controlVaries(const Node* node) const;
  std::optional<translate::Refusal> findObstacle() const;

  Steps cut(const std::vector<Node*>& nodes, const Node* culprit) const;
  bool fitsRegion(Node* node) const;
  bool canGoFirst(Node* node, const std::vector<Node*>& region) const;
  bool isWorthKernel(const std::vector<Node*>& nodes) const;
  void complete(Step& step) const;

  GraphPtr graph_;
  Aliases aliases_;
  bool isSingle_;
  bool fastmath_;
  std::unordered_set<const Value*> varying_;
  ValueSet changingContainers_;
  std::optional<translate::Refusal> refusal_;
  mutable std::map<std::pair<const void*, const Node*>, Steps> steps_;
};

}  // namespace cfopt

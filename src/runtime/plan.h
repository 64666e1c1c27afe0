// Cuts the blocks of a graph that is not one kernel into steps: kernels, ATen calls, and the control flow between them.
// For a batch that is the typed graph, or where there is none, a normalised graph that writes to no tensor.
#pragma once

#include "analysis/aliases.h"
#include "runtime/compiled_kernel.h"
#include "runtime/interpreter.h"
#include "support/symbols.h"

namespace cfopt {

struct Step {
  enum class Kind : uint8_t {
    Kernel,       // Nodes to try as one kernel. Where that fails, Plan::split cuts them further.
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

  /// Whether it runs in place on its first input, whose old elements are dead.
  bool reusesInput() const { return kind == Kind::Operator && nodes[0]->hasAttribute(cf::reuses); }

  /// Which of `nodes` a node of `graph` came from or lies in; the first if there is none.
  Node* originalOf(const Node* copy) const;
};

using Steps = std::vector<Step>;

/// Steps are made on first use. Several threads may share a plan.
class Plan {
 public:
  /// `isBatched` is by input of the graph.
  Plan(GraphPtr graph, const std::vector<bool>& isBatched, bool fastmath, bool isSingle);

  Graph& graph() const { return *graph_; }
  const Aliases& aliases() const { return aliases_; }
  bool isSingle() const { return isSingle_; }
  /// Whether the value may differ from sample to sample.
  bool varies(const Value* value) const { return varying_.contains(value); }
  /// A kernel saves all its operands for the backward pass, which nothing may then write.
  bool mayRecordKernels() const { return aliases_.tensorWrites().empty(); }
  /// Why the executor cannot run the graph faithfully, if it cannot.
  const std::optional<Refusal>& refusal() const { return refusal_; }

  const Steps& stepsOf(Block* block) const;
  /// The nodes of a Kernel, with `culprit` kept out of kernels.
  const Steps& split(const Step& kernel, const Node* culprit) const;

 private:
  bool spreadVariation(Block* block);
  bool controlVaries(const Node* node) const;
  std::optional<Refusal> findRefusal() const;

  Steps cut(const std::vector<Node*>& nodes, const Node* culprit) const;
  bool fitsKernel(Node* node) const;
  bool canGoFirst(Node* node, const std::vector<Node*>& kernel) const;
  bool isWorthKernel(const std::vector<Node*>& outer) const;
  void complete(Step& step) const;

  GraphPtr graph_;
  Aliases aliases_;
  bool isSingle_;
  bool fastmath_;
  std::unordered_set<const Value*> varying_;
  ValueSet changingContainers_;
  std::optional<Refusal> refusal_;
  mutable std::map<std::pair<const void*, const Node*>, Steps> steps_;
};

/// The plan of a batch's typed graph.
struct TypedPlan {
  /// Throws Refusal.
  TypedPlan(const Graph& graph, c10::ArrayRef<IValue> arguments, const translate::Settings& settings);

  TypedGraph typed;
  std::vector<size_t> savedLeaves = typed.savedLeaves();
  Plan plan;
};

}  // namespace cfopt

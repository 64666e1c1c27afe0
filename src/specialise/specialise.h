// From a normalised graph and the signature of its arguments to the *typed graph*. passes/typed/typed.h gives its rule.
#pragma once

#include "specialise/signature.h"
#include "support/refusal.h"

namespace cfopt {

/// Who reads the typed graph.
enum class Reader : uint8_t {
  Kernel,    // It holds only operators with a kernel form.
  Executor,  // It holds any operator, since ATen runs the large ones.
  PyTorch,   // It is lowered or exported, so it keeps writes, grad modes, devices and the wording of errors.
};

struct SpecialiseOptions {
  Reader reader = Reader::Kernel;
  /// There is no batch, so a tensor that is not Batched may be written.
  bool isSingle = false;
  /// Of one result that is not a view.
  int64_t maxElements = INT64_MAX;
  /// Of a loop that has to be unrolled, although its trips are known.
  int64_t maxUnrolledTrips = INT64_MAX;
  /// By leaf: the Python numbers that are read at run time, rather than specialised on.
  std::vector<bool> variableNumbers;
  /// Takes each argument to be there, wherever it is, and makes it the default.
  std::optional<c10::Device> device;
  /// Gradients will be taken of the graph, so it detaches the operands of whatever runs under no_grad.
  bool differentiates = false;
  /// Holds each size that follows the data at its bound.
  bool boundsSizes = false;
  /// A result may then have such a size. In TypedGraph::results it is a Bounded, or a list of Items.
  bool givesRagged = false;
};

/// A boxed leaf that stands for an output of the typed graph.
struct ResultLeaf {
  size_t index;
};

/// A boxed leaf for prim::Uninitialized: no path that has it uses it.
struct Absent {};

struct TypedGraph {
  GraphPtr graph;
  /// The leaf of the arguments that each input stands for.
  std::vector<size_t> inputLeaves;
  /// By input: whether it needs a gradient.
  std::vector<bool> isTrained;
  /// The source's outputs, with a ResultLeaf for whatever is not known now. For PyTorch they are the graph's own.
  Stack results;
  /// The leaves that the last outputs are to be stored to.
  std::vector<size_t> writtenLeaves;
  /// For each result of a single sample: whether, in the source, it may share memory with an argument or another
  /// result.
  std::vector<bool> isAlias;
  bool alwaysRaises = false;
  bool hasBounds = false;
  /// Each tells whether the backward of a custom autograd.Function is still what the graph holds for it.
  std::vector<std::function<bool()>> backwardChecks;

  /// Throws Refusal, with the program's own words, if it always raises.
  void requireSomeResult() const;
  /// The leaves that eager mode would save for a backward pass.
  std::vector<size_t> savedLeaves() const;
  /// The graph, and below it what its last outputs are stored to.
  std::string str() const;

  /// The node of the source that a node of `graph` stands for.
  const Node* originOf(const Node* node) const;
  std::vector<const Node*> origins;
};

/// Throws Refusal if the program has no typed graph for these arguments. `source` must outlive the result.
TypedGraph specialise(const Graph& source, c10::ArrayRef<IValue> arguments, const SpecialiseOptions& options,
                      bool unrollsEagerly = false);

/// What `attempt(unrollsEagerly)` gives: with loops kept, or else unrolled, if a refusal says that this may cure it.
template <class Attempt>
auto unrollingIfNeeded(const Attempt& attempt) {
  try {
    return attempt(false);
  } catch (const Refusal& refusal) {
    if (refusal.cure != Refusal::Cure::Unrolling) throw;
    try {
      return attempt(true);
    } catch (const Refusal&) {
      throw refusal;  // It speaks of the program as it was written.
    }
  }
}

/// The same for `attempt(options, unrollsEagerly)`, and then again with bounds, if those may cure the refusal.
template <class Options, class Attempt>
auto boundingIfNeeded(Options options, bool mayBound, const Attempt& attempt) {
  const auto run = [&] { return unrollingIfNeeded([&](bool unrolls) { return attempt(options, unrolls); }); };
  try {
    return run();
  } catch (const Refusal& refusal) {
    if (!mayBound || refusal.cure == Refusal::Cure::None) throw;
    options.boundsSizes = true;
    try {
      return run();
    } catch (const Refusal& withBounds) {
      throw withBounds.followsBounds ? withBounds : refusal;
    }
  }
}

/// Whether the node and all inside it could be part of a kernel, given suitable operands.
bool mayFitKernel(const Node* node);

}  // namespace cfopt

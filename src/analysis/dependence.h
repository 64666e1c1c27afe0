// What each value depends on, and through which chain. Lint and lowering both ask this, so they cannot disagree.
#pragma once

#include <array>

#include "analysis/aliases.h"
#include "operators/operators.h"

namespace cfopt {

/// A value that follows none of these is constant.
enum class Source : uint8_t {
  Shape,   // Sizes, dtypes, None-ness, Python arguments, and attributes such as `training`.
  State,   // A buffer or attribute that the graph itself changes.
  Batch,   // _is_any_true or _is_all_true: data, but one answer for a whole vmap batch.
  Length,  // The size of a result such as nonzero's. It implies Data.
  Data,    // The elements of input tensors, weights, buffers or random numbers.
  Input,   // The part of Data that is new in each call: arguments and random numbers.
  Size,    // The part of Shape that is the sizes of input tensors.
};

class Dependence {
 public:
  /// With `forTracer`, _is_any_true and _is_all_true pass Data on, and factories such as torch.zeros make it, since a
  /// tracer can read neither. An index counts as a mask if it is one at least as surely as `masks`.
  Dependence(Graph& graph, const Aliases& aliases, bool forTracer = false, IsMask masks = IsMask::Yes);

  /// Whether what Python sees of the value follows `source`: a number itself, a list's length, a tensor's shape.
  bool follows(const Value* value, Source source = Source::Data) const;
  /// Whether the elements of the tensors in the value follow `source`.
  bool elementsFollow(const Value* value, Source source = Source::Data) const;
  /// Whether the path through an If, or the trip count of a Loop, follows `source`.
  bool controlFollows(const Node* node, Source source = Source::Data) const;

  /// Whether the node brings tensor data into a Python value.
  bool readsData(const Node* node) const;
  /// Whether the node makes a tensor whose size is set by the data in its operands.
  bool sizesByData(const Node* node) const;

  /// A shortest chain from `value` back to where `source` enters the graph, or nothing if it does not follow it.
  std::vector<const Value*> chain(const Value* value, Source source = Source::Data) const;

 private:
  static constexpr size_t kSources = 7;
  /// What Python sees; the elements; and what is stored through this name, which flows back to its sources.
  enum Facet : uint8_t { kHost, kElements, kStoredHost, kStoredElements, kFacets };
  using Vertex = int32_t;
  static constexpr Vertex kUnreached = -1;

  static Vertex vertex(const Value* value, Facet facet);
  void numberValues(Graph& graph, const std::vector<Node*>& nodes);
  bool reached(const Value* value, Facet facet, Source source) const;
  void flow(const Value* from, Facet fromFacet, const Value* to, Facet toFacet);
  void flowBoth(const Value* from, const Value* to);
  void seed(const Value* value, Facet facet, Source source);
  void connectControlFlow(Node* node);
  void connectOperator(Node* node, const Aliases& aliases, bool forTracer);
  void connectWrite(const Aliases::Write& write, const Aliases& aliases, bool changesContainer);
  void connectStores(const Aliases& aliases);
  void seedSizes(Graph& graph, const std::vector<Node*>& nodes);
  void indexSuccessors();
  void propagate(Source source);

  IsMask masks_;
  // Most passes build one of these, so it is all flat arrays.
  std::vector<const Value*> values_;              // By Value::unique.
  std::vector<std::pair<Vertex, Vertex>> edges_;  // Until they are indexed.
  std::vector<Vertex> successors_;                // Those of `v` are from firstSuccessor_[v] to firstSuccessor_[v + 1].
  std::vector<size_t> firstSuccessor_;
  std::array<std::vector<Vertex>, kSources> seeds_, reachedFrom_;
};

}  // namespace cfopt

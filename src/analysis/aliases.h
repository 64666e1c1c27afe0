// Which values may name the same memory, and by what route.
//
// libtorch's AliasDb answers only "may these alias", and says yes for any two inputs and for all that enters a list.
// Lowering needs the route: a view can be made again, but a merge becomes a copy. So this reads the same schema
// annotations into a graph of links. Distinct inputs and attributes are taken not to overlap.
#pragma once

#include <functional>
#include <map>
#include <span>
#include <unordered_map>
#include <unordered_set>

#include "support/jit.h"

namespace cfopt {

using ValueSet = std::unordered_set<Value*>;

class Aliases {
 public:
  enum class Route : uint8_t {
    View,    // Always a view of, or another name for, the source.
    Merge,   // The source on some paths through an If or Loop.
    Opaque,  // Perhaps the source or a part of it: reshape, to, an element of a list.
    Holds,   // A new container with the source, or its elements, inside.
  };
  struct Link {
    Value* value;
    Route route;
  };
  struct Write {
    Node* node;
    Value* target;
  };

  explicit Aliases(Graph& graph);

  std::span<const Link> sources(const Value* value) const;
  std::span<const Link> derived(const Value* value) const;

  /// Where the chain of views behind `value` starts, or the first value on the way that `stop` accepts.
  Value* base(Value* value, const std::function<bool(Value*)>& stop = {}) const;

  /// `starts` and all that they may come from, without passing `barrier`, and going on only from what `opens` accepts.
  ValueSet upstream(const ValueSet& starts, const Value* barrier = nullptr,
                    const std::function<bool(Value*)>& opens = {}) const;
  /// `starts` and all that may come from them.
  ValueSet downstream(const ValueSet& starts) const;
  /// Adds the same for `start` to a set that earlier calls filled, in time proportional to what is new.
  void addDownstream(Value* start, ValueSet& found) const;

  /// Writes to the elements of tensors, in program order.
  const std::vector<Write>& tensorWrites() const { return tensorWrites_; }
  /// Changes to lists, dicts and objects, in program order.
  const std::vector<Write>& containerWrites() const { return containerWrites_; }

  /// Whether some node may write to the tensor's memory.
  bool mayChange(Value* value) const { return changing_.contains(value); }
  /// An input, attribute or constant, which the caller can see after the call.
  bool isExternal(const Value* value) const { return external_.contains(value); }
  /// Whether the node's first result may be another name for an operand that it leaves as it is.
  bool makesView(const Node* node) const;
  /// Whether the memory, or the container itself, is surely made inside `block`.
  bool isLocalTo(Value* value, const Block* block) const;
  /// The first prim::GetAttr of the attribute that a GetAttr or SetAttr names, or null if nothing reads it.
  Value* attribute(const Node* access) const;

 private:
  void link(Value* value, Value* source, Route route);
  void linkNode(Node* node);
  void linkControlFlow(Node* node);
  void linkBySchema(Node* node, const c10::FunctionSchema& schema);
  void linkStoredElements();

  std::unordered_map<const Value*, std::vector<Link>> sources_, derived_;
  std::map<std::pair<const Value*, std::string>, Value*> attributes_;
  std::unordered_set<const Value*> external_;
  std::vector<Write> tensorWrites_, containerWrites_;
  ValueSet changing_;
};

/// Whether a value of the type can reach a tensor.
bool holdsTensors(const TypePtr& type);
/// Whether an input of a graph brings tensors that are new in each call.
bool isTensorArgument(const Value* input);
bool takesTensors(const Node* node);

}  // namespace cfopt

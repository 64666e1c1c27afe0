// Merges tuples, lists of fixed length and Optionals part by part.
//
//   pair = (a, b) if c else (b, a)    ->   p0, p1 = (a, b) if c else (b, a); pair = (p0, p1)
//   best = x if c else None           ->   is_none, value = (False, x) if c else (True, <absent>)
//
// Uses that only take the aggregate apart again, or test it for None, then read the parts.
#include <torch/csrc/jit/ir/constants.h>

#include "analysis/copy_hazards.h"
#include "analysis/dependence.h"
#include "passes/passes.h"
#include "passes/support/cleanup.h"
#include "passes/support/emitter.h"
#include "support/limits.h"

namespace cfopt {
namespace {

using Parts = std::vector<Value*>;

/// One round splits one level of nesting.
class AggregateSplitter {
 public:
  explicit AggregateSplitter(Graph& graph) : aliases_(graph), dependence_(graph, aliases_) {
    ValueSet changed;
    for (const auto& write : aliases_.containerWrites()) {
      if (write.node->kind() != prim::SetAttr) changed.insert(write.target);
    }
    for (Value* name : aliases_.upstream(changed)) {
      if (!isTensor(name)) changedLists_.insert(name);
    }
    for (Node* node : allNodes(graph.block())) {
      if (!isControlFlow(node)) continue;
      for (Value* output : node->outputs()) planSplit(output);
    }
  }

  bool run(Graph& graph) {
    visit(graph.block());
    return !partTypes_.empty();
  }

 private:
  void planSplit(Value* merged) {
    const TypePtr& type = merged->type();
    if (type->cast<c10::TupleType>()) {
      partTypes_[merged] = type->containedTypes().vec();
    } else if (type->kind() == c10::TypeKind::OptionalType && dependence_.follows(merged)) {
      partTypes_[merged] = {c10::BoolType::get(), type->containedType(0)};
    } else if (const auto length = type->cast<c10::ListType>() ? fixedLength(merged) : std::nullopt) {
      partTypes_[merged].assign(*length, type->containedType(0));
    }
  }

  std::optional<size_t> fixedLength(Value* list) const {
    std::optional<size_t> length;
    for (Value* name : aliases_.upstream({list}, nullptr, mergingNode)) {
      if (changedLists_.contains(name)) return std::nullopt;
      if (mergingNode(name) != nullptr) continue;
      const size_t count = name->node()->inputs().size();
      if (name->node()->kind() != prim::ListConstruct || count > limits::kListLength || length.value_or(count) != count)
        return std::nullopt;
      length = count;
    }
    return length;
  }

  void visit(Block* block) {
    for (Node* node = block->param_node()->next(); node != block->return_node(); node = node->next()) {
      if (node->kind() == prim::If) {
        splitIf(node);
      } else if (node->kind() == prim::Loop) {
        splitLoop(node);
      } else {
        foldUse(node);
      }
    }
  }

  std::vector<Value*> plannedResults(Node* node) const {
    std::vector<Value*> results;
    std::ranges::copy_if(node->outputs(), std::back_inserter(results),
                         [&](Value* v) { return partTypes_.contains(v); });
    return results;
  }

  // The old slots lose their uses here, and go with the dead code.
  void splitIf(Node* node) {
    for (Block* side : node->blocks()) visit(side);
    for (Value* merged : plannedResults(node)) {
      const std::vector<TypePtr>& types = partTypes_.at(merged);
      const auto partsIn = [&](Block* side) {
        return takeApart(Emitter::atEnd(side, node), side->outputs()[merged->offset()], merged->type(), types);
      };
      const Parts first = partsIn(node->blocks()[0]);
      const Parts second = partsIn(node->blocks()[1]);
      Parts parts;
      for (size_t i = 0; i < types.size(); ++i) parts.push_back(addResult(node, first[i], second[i], types[i]));
      merged->replaceAllUsesWith(putTogether(Emitter::after(node), merged->type(), parts));
    }
  }

  void splitLoop(Node* loop) {
    Block* body = loop->blocks()[0];
    const std::vector<Value*> results = plannedResults(loop);
    size_t slot = loop->outputs().size();
    for (Value* merged : results) {
      const Carry carry = carryOf(loop, merged->offset());
      const std::vector<TypePtr>& types = partTypes_.at(merged);
      Parts inside;
      Parts after;
      for (Value* initial : takeApart(Emitter::before(loop), carry.initial, merged->type(), types)) {
        const Carry part = carryOf(loop, addCarry(loop, initial, types[inside.size()]));
        inside.push_back(part.parameter);
        after.push_back(part.result);
      }
      carry.parameter->replaceAllUsesWith(putTogether(Emitter::atStart(body, loop), merged->type(), inside));
      merged->replaceAllUsesWith(putTogether(Emitter::after(loop), merged->type(), after));
    }
    visit(body);
    for (Value* merged : results) {
      Value* next = carryOf(loop, merged->offset()).next;
      for (Value* part : takeApart(Emitter::atEnd(body, loop), next, merged->type(), partTypes_.at(merged))) {
        setNext(loop, slot++, part);
      }
    }
  }

  Parts takeApart(const Emitter& emit, Value* value, const TypePtr& type, const std::vector<TypePtr>& types) const {
    if (isAbsent(value)) {
      Parts parts;
      for (const TypePtr& part : types) parts.push_back(emit.absent(part));
      return parts;
    }
    if (type->cast<c10::TupleType>()) return emit.unpack(value);
    if (type->cast<c10::ListType>()) {
      return value->node()->kind() == prim::ListConstruct ? value->node()->inputs().vec()
                                                          : emit.unpack(value, types.size());
    }
    if (const auto known = optionals_.find(value); known != optionals_.end()) return known->second;
    if (value->mustBeNone()) return {emit.constant(true), emit.absent(types[1])};
    if (value->mustNotBeNone()) return {emit.constant(false), value};
    const auto [isNone, payload] = emit.unwrap(value, types[1], &Emitter::absent);
    return {isNone, payload};
  }

  Value* putTogether(const Emitter& emit, const TypePtr& type, const Parts& parts) {
    if (const auto tuple = type->cast<c10::TupleType>()) {
      return emit.insert(emit.graph().createTuple(parts, tuple->name() ? tuple : nullptr))->output()->setType(type);
    }
    if (type->cast<c10::ListType>()) return emit.list(type->containedType(0), parts);
    Value* optional = emit.choose(parts[0], emit.constant(IValue()), parts[1], type);
    optionals_[optional] = parts;
    return optional;
  }

  void foldUse(Node* node) const {
    if (node->inputs().empty()) return;
    Value* aggregate = node->input(0);
    const Symbol kind = node->kind();
    const auto replace = [&](Value* output, Value* part) {
      if (part->type()->isSubtypeOf(*output->type()) && isTensor(part) == isTensor(output) &&
          isPythonNumber(part) == isPythonNumber(output)) {
        output->replaceAllUsesWith(part);
      }
    };
    if (const auto known = optionals_.find(aggregate); known != optionals_.end()) {
      const bool testsNone = node->inputs().size() == 2 && node->input(1)->mustBeNone();
      if (kind == prim::unchecked_cast) replace(node->output(), known->second[1]);
      if (kind == aten::__is__ && testsNone) replace(node->output(), known->second[0]);
      if (kind == aten::__isnot__ && testsNone) {
        replace(node->output(), Emitter::before(node).op(aten::__not__, {known->second[0]}));
      }
      return;
    }
    const Symbol source = aggregate->node()->kind();
    if (source != prim::TupleConstruct && (source != prim::ListConstruct || changedLists_.contains(aggregate))) return;
    const auto parts = aggregate->node()->inputs();
    const auto count = static_cast<int64_t>(parts.size());
    if ((kind == prim::TupleUnpack || kind == prim::ListUnpack) && node->outputs().size() == parts.size()) {
      for (Value* output : node->outputs()) replace(output, parts[output->offset()]);
    } else if (kind == prim::TupleIndex || kind == aten::__getitem__) {
      const auto index = torch::jit::constant_as<int64_t>(node->input(1));
      if (index && *index >= -count && *index < count) replace(node->output(), parts[(*index + count) % count]);
    } else if (kind == aten::len) {
      replace(node->output(), Emitter::before(node).constant(count));
    }
  }

  Aliases aliases_;
  Dependence dependence_;
  ValueSet changedLists_;
  std::unordered_map<Value*, std::vector<TypePtr>> partTypes_;
  std::unordered_map<Value*, Parts> optionals_;  // Each rebuilt Optional: whether it is None, and its value.
};

}  // namespace

void splitAggregates(const GraphPtr& graph, PassContext& context) {
  // An Optional that is still needed whole is rebuilt by an If, which the next round would only split again.
  constexpr int kMaxNesting = 4;
  bool found = true;
  for (int round = 0; found && round < kMaxNesting; ++round) {
    found = AggregateSplitter(*graph).run(*graph);
    removeDeadCode(*graph);
    if (found) simplify(graph, context);
  }
  dissolveLists(graph, context);  // Lists that were merged are plain local lists now.
}

}  // namespace cfopt

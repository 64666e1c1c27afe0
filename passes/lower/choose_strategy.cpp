// Decides, for a tracer, which lowered branches become selects and which become cf::cond. Loops are always functional.
//
// Legality comes first. A select runs both sides, so it cannot hold random numbers, or results whose presence or size
// only the path decides. A region must be closed and storable. Where both forms are legal, `auto` selects when the
// sides are cheap, or cheaper than the copy that a region makes of a tensor to write to a part of it. Where neither is,
// the node stays and is reported.
#include "analysis/copy_hazards.h"
#include "analysis/dependence.h"
#include "analysis/effects.h"
#include "operators/numbers.h"
#include "passes/passes.h"
#include "passes/support/operands.h"
#include "passes/support/outer_writes.h"
#include "passes/support/refusals.h"
#include "passes/support/region_format.h"
#include "passes/support/views.h"
#include "support/location.h"
#include "support/symbols.h"

namespace cfopt {
namespace {

/// The most tensor operators, on both sides together, that `auto` runs rather than call a region.
constexpr size_t kCheapOperators = 16;

/// A region cannot hold the module, so its attributes are read beforehand. No lowered node assigns them.
void hoistAttributes(Graph& graph) {
  for (Node* node : allNodes(graph.block())) {
    for (Node* inner : node->hasAttribute(cf::lowered) ? innerNodes(node) : std::vector<Node*>()) {
      if (inner->kind() == prim::GetAttr && !isWithin(inner->input()->node(), node)) inner->moveBefore(node);
    }
  }
}

bool isCheap(const Node* node) {
  static const std::unordered_set<Symbol> free = {prim::Constant,      prim::Uninitialized, prim::Return,  prim::If,
                                                  prim::ListConstruct, prim::TupleUnpack,   aten::Bool,    aten::Int,
                                                  aten::format,        aten::str,           aten::__not__, cf::check};
  if (node->kind() == aten::size) return node->inputs().size() == 1;
  return free.contains(node->kind()) || isHelperCall(node) ||
         (has(node, kCheap | kIgnoresSizes) && writtenBy(node).empty());
}

/// Whether it is a view of some rows or columns only.
bool isPart(const Value* view, const Aliases& aliases) {
  const Value* viewed = viewedBy(view, aliases);
  if (viewed == nullptr) return false;
  const Symbol kind = view->node()->kind();
  return kind == aten::select || kind == aten::narrow || kind == aten::slice || isPart(viewed, aliases);
}

/// Whether it writes to a part of an outer tensor, which a region would copy whole, and does nothing that costs more
/// than such a copy. A size or a dimension from data might be out of range on the side that is not taken.
bool isCheaperThanCopying(Node* node, const Aliases& aliases, const Dependence& dependence) {
  const auto followsData = [&](const Value* value) { return dependence.follows(value); };
  bool writesPart = false;
  for (Node* inner : innerNodes(node)) {
    const bool isOnePass = isCheap(inner) || isPlainView(inner, aliases) || isArithmetic(inner) ||
                           has(inner, kElementwise | kReadsMetadata) ||
                           (operatorOf(inner).fitsKernels() && !has(inner, kSlow | kBilinear));
    if (!isOnePass || (inner->kind() != prim::If && std::ranges::any_of(inner->inputs(), followsData))) return false;
    for (Value* target : writtenBy(inner)) {
      writesPart |= (inner->kind() == aten::index_put_ || isPart(target, aliases)) &&
                    !isWithin(rootOf(target, aliases)->node(), node);
    }
  }
  return writesPart;
}

class StrategyChooser {
 public:
  StrategyChooser(Graph& graph, PassContext& context)
      : context_(context), aliases_(graph), dependence_(graph, aliases_, true) {
    // Unlike a select, a region copies even a result that only one side gives.
    const auto becomesCopy = [](Value* value) {
      const Node* merge = mergingNode(value);
      return merge != nullptr && merge->hasAttribute(cf::lowered);
    };
    for (const auto& [value, write] : findCopyHazards(aliases_, becomesCopy)) copiesMatter_.insert(mergingNode(value));
  }

  void visit(Block* block, Strategy strategy) {
    for (Node* node : block->nodes()) {
      if (!isControlFlow(node)) {
        // What is made from an absent value, such as a list that holds it, is no more present.
        const auto mayLack = [&](Value* input) { return maybeAbsent_.contains(input); };
        if (node->kind() == prim::Uninitialized ||
            (node->kind().is_prim() && std::ranges::any_of(node->inputs(), mayLack)))
          maybeAbsent_.insert(node->outputs().begin(), node->outputs().end());
        continue;
      }
      for (Value* result : node->kind() == prim::Loop ? node->outputs() : at::ArrayRef<Value*>()) {
        const Carry carry = carryOf(node, result->offset());
        if (maybeAbsent_.contains(carry.initial)) maybeAbsent_.insert({carry.parameter, result});
      }
      for (Block* inner : node->blocks()) visit(inner, strategy);
      const bool selects = node->hasAttribute(cf::lowered) && choose(node, strategy);
      noteAbsentResults(node, selects);
    }
  }

 private:
  /// Returns whether the node becomes a select.
  bool choose(Node* node, Strategy strategy) {
    if (node->hasAttribute(cf::functional)) node->removeAttribute(cf::functional);
    if (prefersSelect(node, strategy) && canSelect(node)) return true;
    const std::optional<std::string> refusal = refusalOfRegion(node);
    if (!refusal) {
      node->i_(cf::functional, 1);
      return false;
    }
    if (node->kind() == prim::If && strategy != Strategy::Select) {
      for (Block* side : node->blocks()) visit(side, Strategy::Select);
      if (canSelect(node)) return true;
    }
    node->removeAttribute(cf::lowered);
    context_.remarks.push_back({locate(node), "this " + nounOf(node) + " " + *refusal,
                                "pass plain tensors and numbers in and out of it, and clone() what it writes to"});
    return false;
  }

  bool prefersSelect(Node* node, Strategy strategy) const {
    if (strategy == Strategy::Select) return true;
    if (strategy == Strategy::Auto && context_.hasFixedShapes && isCheaperThanCopying(node, aliases_, dependence_))
      return true;
    const std::vector<Node*> nodes = innerNodes(node);
    if (!std::ranges::all_of(nodes, isCheap)) return false;
    const auto computes = [](const Node* inner) {
      return inner->kind().is_aten() && std::ranges::any_of(inner->outputs(), isTensor);
    };
    // A branch that only raises is a cf::check under any strategy.
    return node->outputs().empty() ||
           (strategy == Strategy::Auto && std::cmp_less_equal(std::ranges::count_if(nodes, computes), kCheapOperators));
  }

  bool canSelect(Node* node) const {
    const auto followsLength = [&](const Value* result) { return dependence_.follows(result, Source::Length); };
    if (node->kind() == prim::Loop || std::ranges::any_of(node->outputs(), followsLength)) return false;
    return std::ranges::none_of(innerNodes(node), [&](Node* inner) {
      const Effect effect = effectOf(inner);
      const auto isUnsure = [&](Value* input) {
        return maybeAbsent_.contains(input) && !(isAbsent(input) && inner->kind() == prim::Return);
      };
      // Arithmetic on constants has been folded, unless it raises.
      const bool takesConstants = !inner->inputs().empty() && std::ranges::all_of(inner->inputs(), isConstant);
      const bool raises = inner->kind() == prim::RaiseException || (isArithmetic(inner) && takesConstants);
      return effect == Effect::Random || effect == Effect::Warn || raises ||
             (inner->kind() == prim::If && inner->hasAttribute(cf::functional)) ||
             std::ranges::any_of(inner->inputs(), isUnsure);
    });
  }

  std::optional<std::string> refusalOfRegion(Node* node) const {
    for (const Value* result : node->outputs()) {
      if (result->hasUses() && !isTensor(result)) return "gives a " + result->type()->repr_str();
    }
    if (copiesMatter_.contains(node) || !findOuterWrites(node, aliases_)) {
      return "works on a tensor that is written in place and has several names";
    }
    if (context_.forExport) return std::nullopt;
    for (const Value* value : capturedBy(node)) {
      const bool isRemade = value->node()->kind() == prim::Constant || isAbsent(value);
      const bool isFunction = value->type()->kind() == c10::TypeKind::FunctionType;
      const bool isCopied = isRemade && isStorable(value->type()) && !holdsTensors(value->type()) &&
                            !value->type()->cast<c10::DictType>();
      if (!isFunction && !isCopied && !Operands::canPass(value->type()))
        return "uses a " + value->type()->repr_str() + " from outside it";
    }
    for (const Node* inner : innerNodes(node)) {
      if (inner->kind() == prim::isinstance || inner->kind() == prim::TupleSlice)
        return std::string("uses ") + inner->kind().toUnqualString();
      const auto switchesGrad = [](const torch::jit::Use& use) { return effectOf(use.user) == Effect::GradMode; };
      for (const Value* result : inner->outputs()) {
        const bool isNoGrad = inner->kind() == prim::CreateObject && std::ranges::any_of(result->uses(), switchesGrad);
        const bool isFunction = result->type()->kind() == c10::TypeKind::FunctionType;
        if (!isNoGrad && !isFunction && !isStorable(result->type())) return "makes a " + result->type()->repr_str();
      }
    }
    return std::nullopt;
  }

  void noteAbsentResults(Node* node, bool selects) {
    for (Value* result : node->outputs()) {
      const size_t slot = result->offset() + (node->kind() == prim::Loop ? 1 : 0);
      const auto mayLack = [&](Block* block) { return maybeAbsent_.contains(block->outputs()[slot]); };
      if (selects ? std::ranges::all_of(node->blocks(), mayLack) : std::ranges::any_of(node->blocks(), mayLack)) {
        maybeAbsent_.insert(result);
      } else if (node->kind() == prim::If) {
        maybeAbsent_.erase(result);
      }
    }
  }

  PassContext& context_;
  Aliases aliases_;
  Dependence dependence_;
  std::unordered_set<const Node*> copiesMatter_;
  ValueSet maybeAbsent_;
};

}  // namespace

void chooseStrategy(const GraphPtr& graph, PassContext& context) {
  hoistAttributes(*graph);
  StrategyChooser(*graph, context).visit(graph->block(), context.strategy);
}

}  // namespace cfopt

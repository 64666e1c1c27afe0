#include "analysis/dimensions.h"

#include <torch/csrc/jit/ir/constants.h>

#include <algorithm>
#include <set>

#include "analysis/effects.h"
#include "operators/operators.h"

namespace cfopt {
namespace {

std::optional<int64_t> constantDim(const Node* node) {
  const Value* dim = argumentNamed(node, "dim");
  const auto value = dim != nullptr ? torch::jit::toIValue(dim) : std::nullopt;
  if (value && value->isIntList() && value->toIntList().size() == 1) return value->toIntList()[0];
  return value && value->isInt() ? std::optional(value->toInt()) : std::nullopt;
}

/// The rank is unknown, so two dimensions can be told apart only if both count from the same end.
bool worksAlongAnother(const Node* node, int64_t dim) {
  const auto own = constantDim(node);
  return own && *own != dim && (*own < 0) == (dim < 0);
}

bool hasOnlyConstantOptions(const Node* node) {
  return std::ranges::all_of(node->inputs().slice(1),
                             [](const Value* option) { return option->node()->kind() == prim::Constant; });
}

/// Any other weight may be a vector.
bool isWeightOfLinear(const Value* weight) {
  if (weight->node()->kind() != prim::GetAttr) return false;
  return weight->node()->input()->type()->repr_str().starts_with("__torch__.torch.nn.modules.linear.");
}

std::vector<Value*> tensorsAmong(c10::ArrayRef<Value*> values) {
  std::vector<Value*> tensors;
  std::ranges::copy_if(values, std::back_inserter(tensors), isTensor);
  return tensors;
}

/// Whether `value` surely has fewer dimensions than `whole`; with `orEqual`, no more.
bool hasLowerRank(Value* value, const Value* whole, const Aliases& aliases, bool orEqual = false, int depth = 8) {
  if (value == whole) return orEqual;
  if (depth == 0 || aliases.mayChange(value)) return false;
  Node* node = value->node();
  const Value* keepsDim = argumentNamed(node, "keepdim");
  // A tensor without dimensions can be reduced along 0 or -1.
  const bool reduces = has(node, kReducesAll) && keepsDim != nullptr &&
                       torch::jit::constant_as<bool>(keepsDim) == false && constantDim(node).value_or(0) > 0;
  if (node->kind() == aten::select || reduces) return hasLowerRank(node->input(0), whole, aliases, true, depth - 1);
  if (!has(node, kElementwise) && node->kind() != aten::slice) return false;
  return std::ranges::all_of(tensorsAmong(node->inputs()),
                             [&](Value* operand) { return hasLowerRank(operand, whole, aliases, orEqual, depth - 1); });
}

class DeciderSearch {
 public:
  explicit DeciderSearch(const Aliases& aliases) : aliases_(aliases) {}

  std::vector<Value*> run(Dimension start) {
    constexpr size_t kMostSteps = 64;
    std::set<std::pair<const Value*, int64_t>> seen;
    for (pending_ = {start}; !pending_.empty();) {
      const auto [tensor, dim, rank] = pending_.back();
      pending_.pop_back();
      if (!seen.emplace(tensor, dim).second) continue;
      dim_ = dim;
      rank_ = rank;
      const bool isOpen = seen.size() < kMostSteps && tensor->offset() == 0 && !aliases_.mayChange(tensor);
      if (!isOpen || !passes(tensor->node())) deciders_.push_back(tensor);
    }
    return deciders_;
  }

 private:
  bool handedOnFrom(const std::vector<Value*>& operands, std::optional<int64_t> rank = std::nullopt) {
    for (Value* operand : operands) pending_.push_back({operand, dim_, rank});
    return true;
  }

  /// Whether the size comes through the node from its operands, which are then noted.
  bool passes(Node* node) {
    static const std::set<std::string_view> keepShape = {"clone",   "contiguous",  "detach", "to",   "type_as",
                                                         "softmax", "log_softmax", "cumsum", "flip", "dropout"};
    static const std::set<std::string_view> resizeOne = {"slice", "narrow", "index_select", "unique_dim",
                                                         "repeat_interleave"};
    if (!node->kind().is_aten()) return false;
    const std::string_view name = pureName(node);
    if (name == "nonzero" || name == "argwhere") return dim_ == 1 || dim_ == -1;
    if (name == "index") return passesMask(node);
    if (name == "mm" && (dim_ == 1 || dim_ == -1)) return handedOnFrom({node->input(1)});
    if ((name == "matmul" || name == "linear") && rank_ == 2 && dim_ == 1) {
      // It comes from the right operand, unless that is a vector.
      deciders_.push_back(node->input(1));
      return handedOnFrom({node->input(0)});
    }
    if (name == "linear" && dim_ == -1 && isWeightOfLinear(node->input(1))) {
      deciders_.push_back(node->input(1));
      return true;
    }
    if (name == "cat") {
      const Value* list = node->input(0);
      const bool isPlain = list->node()->kind() == prim::ListConstruct && !isListWritten(list);
      return isPlain && hasOnlyConstantOptions(node) && handedOnFrom(node->input(0)->node()->inputs().vec());
    }
    if (name == "slice" && hasOnlyConstantOptions(node)) return handedOnFrom({node->input(0)}, rank_);
    if (keepShape.contains(name) || (resizeOne.contains(name) && worksAlongAnother(node, dim_))) {
      return handedOnFrom({node->input(0)}, keepShape.contains(name) ? rank_ : std::nullopt);
    }
    const std::vector<Value*> operands = tensorsAmong(node->inputs());
    if (!has(node, kElementwise) || operands.empty()) return false;
    if (operands.size() == 1) return handedOnFrom(operands, rank_);
    if (dim_ >= 0 && rank_) dim_ -= *rank_;  // Broadcasting counts from the end.
    return dim_ < 0 && handedOnFrom(operands);
  }

  bool passesMask(Node* node) {
    Node* list = node->input(1)->node();
    if (!isTensor(node->input(0)) || list->kind() != prim::ListConstruct) return false;
    const auto indices = list->inputs();
    const auto isGiven = [](const Value* index) { return !index->mustBeNone(); };
    if (std::ranges::count_if(indices, isGiven) != 1) return false;
    const auto* mask = std::ranges::find_if(indices, isGiven);
    if (isMask(*mask) != IsMask::Yes) return false;
    const int64_t place = mask - indices.begin();
    Value* whole = node->input(0);
    if (dim_ >= 0 && dim_ < place) return handedOnFrom({whole});
    const bool isLast = dim_ == -1 && place == 0 && !aliases_.mayChange(whole) && hasLowerRank(*mask, whole, aliases_);
    if (dim_ <= place && !isLast) return false;
    deciders_.push_back(whole);  // Which of its sizes it is depends on the rank of the mask.
    deciders_.push_back(*mask);  // On some path it may hold positions.
    return true;
  }

  const Aliases& aliases_;
  int64_t dim_ = 0;  // With rank_, of the tensor in hand.
  std::optional<int64_t> rank_;
  std::vector<Dimension> pending_;
  std::vector<Value*> deciders_;
};

}  // namespace

std::optional<Dimension> dimensionReadBy(const Value* number) {
  const Node* node = number->node();
  const bool isUnpacked = node->kind() == prim::ListUnpack;
  if (!isUnpacked && node->kind() != aten::__getitem__ && node->kind() != aten::size) return std::nullopt;
  if (!isUnpacked && node->inputs().size() != 2) return std::nullopt;
  const auto dim =
      isUnpacked ? std::optional<IValue>(static_cast<int64_t>(number->offset())) : torch::jit::toIValue(node->input(1));
  if (!dim || !dim->isInt()) return std::nullopt;
  if (node->kind() == aten::size) return Dimension{node->input(0), dim->toInt()};
  Node* shape = node->input(0)->node();
  if ((shape->kind() != aten::size && pureName(shape) != "shape") || isListWritten(shape->output()))
    return std::nullopt;
  return Dimension{shape->input(0), dim->toInt(),
                   isUnpacked ? std::optional<int64_t>(node->outputs().size()) : std::nullopt};
}

std::vector<Value*> decidersOf(Dimension dimension, const Aliases& aliases) {
  return DeciderSearch(aliases).run(dimension);
}

bool isListWritten(const Value* list) {
  return std::ranges::any_of(list->uses(), [](const torch::jit::Use& use) {
    const bool onlyReads =
        use.user->kind().is_aten() ? writtenBy(use.user).empty() : use.user->kind() == prim::ListUnpack;
    return !onlyReads;
  });
}

}  // namespace cfopt

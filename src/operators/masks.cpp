// Tells whether a tensor holds bools, in a graph without dtypes, from the operators that made it.
#include <torch/csrc/jit/ir/constants.h>

#include <algorithm>
#include <unordered_map>

#include "operators/operators.h"

namespace cfopt {
namespace {

IsMask maskIf(bool condition) {
  return condition ? IsMask::Yes : IsMask::No;
}

IsMask maskOfDtype(at::ScalarType dtype) {
  return maskIf(dtype == at::kBool || dtype == at::kByte);  // An index of bytes selects too.
}

bool holdsBools(const TypePtr& type) {
  return type->cast<c10::ListType>() ? holdsBools(type->containedType(0)) : type->kind() == c10::TypeKind::BoolType;
}

bool isTensorOrList(const Value* value) {
  return isTensor(value) || isTensorList(value);
}

/// For a list, the answer is the one that all its elements share.
class MaskSearch {
 public:
  IsMask of(const Value* value) {
    constexpr int kMaxDepth = 256;
    if (const auto known = known_.find(value); known != known_.end()) return known->second;
    if (depth_ == kMaxDepth) return IsMask::Unknown;
    ++depth_;
    const IsMask answer = search(value);
    --depth_;
    return known_[value] = answer;
  }

 private:
  IsMask search(const Value* value) {
    const Node* node = value->node();
    if (value->mustBeNone() || isAbsent(value)) return IsMask::No;
    if (isConstant(value) && isTensor(value)) return maskOfDtype(node->t(attr::value).scalar_type());
    const auto type = value->type()->cast<c10::TensorType>();
    if (const auto dtype = type ? type->scalarType() : std::nullopt) return maskOfDtype(*dtype);
    if (const std::vector<Value*> choices = choicesOf(value); !choices.empty()) {
      const IsMask first = known_[value] = of(choices[0]);  // A loop's next value leads back here.
      return std::max(first, of(choices[1]));
    }
    if (node->kind() == prim::ListConstruct) return ofElements(value);
    if (node->kind() == aten::__getitem__ || node->kind() == prim::ListUnpack || node->kind() == prim::unchecked_cast) {
      return of(node->input(0));
    }
    if (node->kind().is_aten() || has(node, kKeepsDtype)) return value->offset() == 0 ? ofResult(node) : IsMask::No;
    return IsMask::Unknown;
  }

  IsMask ofElements(const Value* list) {
    std::vector<const Value*> elements = list->node()->inputs().vec();
    for (const auto& [user, offset] : list->uses()) {
      const c10::FunctionSchema* schema = user->maybeSchema();
      if (schema == nullptr && user->kind() != prim::ListUnpack) return IsMask::Unknown;
      if (schema != nullptr && schema->is_mutable() && offset == 0) elements.push_back(user->inputs().back());
    }
    if (elements.empty()) return IsMask::Unknown;
    known_[list] = IsMask::Unknown;
    const IsMask first = known_[list] = of(elements[0]);  // A later element may be made from an earlier one.
    const bool agree = std::ranges::all_of(elements, [&](const Value* element) { return of(element) == first; });
    return agree ? first : IsMask::Unknown;
  }

  IsMask ofResult(const Node* node) {
    if (node->inputs().empty()) return IsMask::No;
    const bool isInPlace = pureName(node) != node->kind().toUnqualString();
    if (isInPlace) return of(node->input(0));
    if (has(node, kGivesMask)) return IsMask::Yes;
    if (const Value* dtype = argumentNamed(node, "dtype"); dtype != nullptr && !dtype->mustBeNone()) {
      if (dtype->node()->kind() == prim::dtype) return of(dtype->node()->input());
      const auto known = torch::jit::constant_as<int64_t>(dtype);
      return known ? maskOfDtype(static_cast<at::ScalarType>(*known)) : IsMask::Unknown;
    }
    if (has(node, kPromotes)) return promoted(node);
    if (!isTensorOrList(node->input(0))) {
      const Value* filling = argumentNamed(node, "fill_value");
      if (node->input(0)->type()->cast<c10::DictType>()) return IsMask::Unknown;
      return maskIf(holdsBools((filling != nullptr ? filling : node->input(0))->type()));
    }
    if (has(node, kKeepsDtype)) return of(node->input(0));
    if (has(node, kMaybeView)) return of(node->input(node->inputs().size() > 1 && takesOnlyTypeOf(node, 1) ? 1 : 0));
    const bool hasRow = operatorOf(node).traits != 0 || operatorOf(node).fitsKernels();
    return hasRow ? IsMask::No : std::min(IsMask::Unknown, promoted(node));
  }

  IsMask promoted(const Node* node) {
    const c10::FunctionSchema* schema = node->maybeSchema();
    if (schema == nullptr || schema->arguments().size() != node->inputs().size()) return IsMask::Unknown;
    if (node->kind() == aten::where && node->inputs().size() == 1) return IsMask::No;
    IsMask least = IsMask::Yes;
    for (size_t i = 0; i < node->inputs().size() && least != IsMask::No; ++i) {
      const c10::Argument& formal = schema->arguments()[i];
      const Value* operand = node->input(i);
      if (formal.name() == "condition" || formal.name() == "alpha" || operand->mustBeNone()) continue;
      if (isTensorOrList(operand)) least = std::min(least, of(operand));
      if (takesScalar(formal)) least = std::min(least, maskIf(holdsBools(operand->type())));
    }
    return least;
  }

  std::unordered_map<const Value*, IsMask> known_;
  int depth_ = 0;
};

}  // namespace

IsMask isMask(const Value* tensor) {
  return MaskSearch().of(tensor);
}

}  // namespace cfopt

// Tells whether a tensor holds bools, in a graph without dtypes, from the operators that made it.
#include <torch/csrc/jit/ir/constants.h>

#include <algorithm>
#include <unordered_map>

#include "operators/operators.h"

namespace cfopt {
namespace {

/// Bytes select as bools do, but stay bytes beside a Python int. Tensors promote to the least of their kinds.
enum class Kind : uint8_t { Other, Unknown, Bytes, Bools };

Kind kindOf(at::ScalarType dtype) {
  if (dtype == at::kByte) return Kind::Bytes;
  return dtype == at::kBool ? Kind::Bools : Kind::Other;
}

bool isBitwise(const Node* node) {
  const std::string_view name = pureName(node);
  return name.starts_with("bitwise_") || name == "__and__" || name == "__or__" || name == "__xor__";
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
  Kind of(const Value* value) {
    constexpr int kMaxDepth = 256;
    if (const auto known = known_.find(value); known != known_.end()) return known->second;
    if (depth_ == kMaxDepth) return Kind::Unknown;
    ++depth_;
    const Kind answer = search(value);
    --depth_;
    return known_[value] = answer;
  }

 private:
  Kind search(const Value* value) {
    const Node* node = value->node();
    if (value->mustBeNone() || isAbsent(value)) return Kind::Other;
    if (isConstant(value) && isTensor(value)) return kindOf(node->t(attr::value).scalar_type());
    const auto type = value->type()->cast<c10::TensorType>();
    if (const auto dtype = type ? type->scalarType() : std::nullopt) return kindOf(*dtype);
    if (const std::vector<Value*> choices = choicesOf(value); !choices.empty()) {
      const Kind first = known_[value] = of(choices[0]);  // A loop's next value leads back here.
      return std::max(first, of(choices[1]));
    }
    if (node->kind() == prim::ListConstruct) return ofElements(value);
    if (node->kind() == aten::__getitem__ || node->kind() == prim::ListUnpack || node->kind() == prim::unchecked_cast) {
      return of(node->input(0));
    }
    if (node->kind().is_aten() || has(node, kKeepsDtype)) return value->offset() == 0 ? ofResult(node) : Kind::Other;
    return Kind::Unknown;
  }

  Kind ofElements(const Value* list) {
    std::vector<const Value*> elements = list->node()->inputs().vec();
    for (const auto& [user, offset] : list->uses()) {
      const c10::FunctionSchema* schema = user->maybeSchema();
      if (schema == nullptr && user->kind() != prim::ListUnpack) return Kind::Unknown;
      if (schema != nullptr && schema->is_mutable() && offset == 0) elements.push_back(user->inputs().back());
    }
    if (elements.empty()) return Kind::Unknown;
    known_[list] = Kind::Unknown;
    const Kind first = known_[list] = of(elements[0]);  // A later element may be made from an earlier one.
    const auto isAlike = [&](const Value* element) {
      return std::min(of(element), Kind::Bytes) == std::min(first, Kind::Bytes);
    };
    const bool agree = std::ranges::all_of(elements, isAlike);
    return agree ? first : Kind::Unknown;
  }

  Kind ofResult(const Node* node) {
    if (node->inputs().empty()) return Kind::Other;
    const bool isInPlace = pureName(node) != node->kind().toUnqualString();
    if (isInPlace) return of(node->input(0));
    if (has(node, kGivesMask)) return Kind::Bools;
    if (const Value* dtype = argumentNamed(node, "dtype"); dtype != nullptr && !dtype->mustBeNone()) {
      if (dtype->node()->kind() == prim::dtype) return of(dtype->node()->input());
      const auto known = torch::jit::constant_as<int64_t>(dtype);
      return known ? kindOf(static_cast<at::ScalarType>(*known)) : Kind::Unknown;
    }
    if (has(node, kPromotes | kElementwise) && !has(node, kKeepsDtype)) return promoted(node);
    if (!isTensorOrList(node->input(0))) {
      const Value* filling = argumentNamed(node, "fill_value");
      if (node->input(0)->type()->cast<c10::DictType>()) return Kind::Unknown;
      return holdsBools((filling != nullptr ? filling : node->input(0))->type()) ? Kind::Bools : Kind::Other;
    }
    if (has(node, kKeepsDtype)) return of(node->input(0));
    if (has(node, kMaybeView)) return of(node->input(node->inputs().size() > 1 && takesOnlyTypeOf(node, 1) ? 1 : 0));
    const bool hasRow = operatorOf(node).traits != 0 || operatorOf(node).fitsKernels();
    return hasRow ? Kind::Other : std::min(Kind::Unknown, promoted(node));
  }

  Kind promoted(const Node* node) {
    const c10::FunctionSchema* schema = node->maybeSchema();
    if (schema == nullptr || schema->arguments().size() != node->inputs().size()) return Kind::Unknown;
    if (node->kind() == aten::where && node->inputs().size() == 1) return Kind::Other;
    Kind least = Kind::Bools, most = Kind::Other;
    bool meetsInt = false;
    for (size_t i = 0; i < node->inputs().size(); ++i) {
      const c10::Argument& formal = schema->arguments()[i];
      const Value* operand = node->input(i);
      if (formal.name() == "condition" || formal.name() == "alpha" || operand->mustBeNone()) continue;
      if (isTensorOrList(operand)) {
        least = std::min(least, of(operand));
        most = std::max(most, of(operand));
      } else if (takesScalar(formal) && !holdsBools(operand->type())) {
        if (operand->type()->kind() == c10::TypeKind::FloatType) return Kind::Other;
        meetsInt = true;
      }
    }
    // What is combined bit by bit with a mask is meant as one, also a Python bool that TorchScript has made an int.
    if (isBitwise(node)) return least == Kind::Unknown ? most : least;
    return least == Kind::Bools && meetsInt ? Kind::Other : least;
  }

  std::unordered_map<const Value*, Kind> known_;
  int depth_ = 0;
};

}  // namespace

IsMask isMask(const Value* tensor) {
  const Kind kind = MaskSearch().of(tensor);
  if (kind == Kind::Unknown) return IsMask::Unknown;
  return kind == Kind::Other ? IsMask::No : IsMask::Yes;
}

}  // namespace cfopt

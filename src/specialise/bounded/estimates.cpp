#include "specialise/bounded/estimates.h"

#include <set>

#include "operators/operators.h"
#include "specialise/bounded/values.h"
#include "specialise/residue.h"

namespace cfopt {
namespace {

using Names = std::set<std::string_view>;

/// Their elements are some of their first operand's, or those rounded.
const Names kKeepInterval = {"Float",
                             "FloatImplicit",
                             "Int",
                             "IntImplicit",
                             "NumToTensor",
                             "ScalarImplicit",
                             "_local_scalar_dense",
                             "amax",
                             "amin",
                             "as_tensor",
                             "cat",
                             "ceil",
                             "clone",
                             "contiguous",
                             "detach",
                             "flip",
                             "floor",
                             "gather",
                             "index",
                             "index_select",
                             "item",
                             "masked_select",
                             "mean",
                             "median",
                             "repeat",
                             "repeat_interleave",
                             "round",
                             "scalar_tensor",
                             "sort",
                             "stack",
                             "tensor",
                             "to",
                             "_to_copy",
                             "topk",
                             "trunc",
                             "type_as",
                             "_unique2",
                             "unique_consecutive"};
const Names kGivePositions = {"argmax", "argmin", "argsort", "bucketize", "count_nonzero", "nonzero", "searchsorted"};
const std::map<std::string_view, Interval> kFixedIntervals = {
    {"sigmoid", {0, 1}},   {"softmax", {0, 1}}, {"_softmax", {0, 1}},   {"hardsigmoid", {0, 1}}, {"relu6", {0, 6}},
    {"tanh", {-1, 1}},     {"sin", {-1, 1}},    {"cos", {-1, 1}},       {"sign", {-1, 1}},       {"ones", {1, 1}},
    {"ones_like", {1, 1}}, {"zeros", {0, 0}},   {"zeros_like", {0, 0}}, {"new_zeros", {0, 0}}};
/// So that sums of the factors of a linear form do not overflow.
constexpr int64_t kLargestFactor = INT32_MAX;

Interval intervalOfType(const IValue& model) {
  if (!model.isTensor()) return model.isBool() ? Interval{0, 1} : Interval();
  switch (model.toTensor().scalar_type()) {
    case at::kBool:
      return {0, 1};
    case at::kByte:
      return {0, UINT8_MAX};
    case at::kChar:
      return {INT8_MIN, INT8_MAX};
    default:
      return {};
  }
}

Interval times(const Interval& a, const Interval& b) {
  const auto product = [](double x, double y) { return x == 0 || y == 0 ? 0 : x * y; };
  const auto [low, high] =
      std::minmax({product(a.low, b.low), product(a.low, b.high), product(a.high, b.low), product(a.high, b.high)});
  return {low, high};
}

Interval plus(const Interval& a, const Interval& b) {
  return {a.low + b.low, a.high + b.high};
}
Interval least(const Interval& a, const Interval& b) {
  return {std::min(a.low, b.low), std::min(a.high, b.high)};
}
Interval greatest(const Interval& a, const Interval& b) {
  return {std::max(a.low, b.low), std::max(a.high, b.high)};
}

/// The most elements that the operator takes together.
double termsOf(const Node* node, const Stack& inputs) {
  const Variable* tensor = heldBy(inputs[pureName(node) == "bucketize" ? 1 : 0]);
  if (tensor == nullptr) return HUGE_VAL;
  const at::Tensor& model = tensor->model.toTensor();
  const auto place = node->schema().argumentIndexWithName("dim");
  const Stack dims = place && model.dim() > 0 ? leavesOf(inputs[*place]) : Stack();
  if (dims.empty() || !dims[0].isInt()) return static_cast<double>(model.numel());
  double terms = 1;
  for (const IValue& dim : dims) terms *= static_cast<double>(model.size(dim.toInt()));
  return terms;
}

}  // namespace

Interval intervalOf(const IValue& value) {
  if (const Variable* variable = isBoundedTensor(value) ? heldBy(value) : unbox<Variable>(value))
    return variable->interval & intervalOfType(variable->model);
  if (isNumber(value)) return {value.toScalar().toDouble(), value.toScalar().toDouble()};
  if (const auto rows = Items::inList(value)) return intervalOf(rows->stacked);
  if (!value.isList() || value.toListRef().empty()) return {};
  Interval all = intervalOf(value.toListRef()[0]);
  for (const IValue& item : value.toListRef()) all = all | intervalOf(item);
  return all;
}

Interval intervalAfter(const Node* node, const Stack& inputs) {
  const std::string_view name = pureName(node);
  if (kFixedIntervals.contains(name)) return kFixedIntervals.at(name);
  if (inputs.empty() || node->maybeSchema() == nullptr) return {};
  const auto operand = [&](size_t position, Interval missing = {}) {
    return position < inputs.size() && !inputs[position].isNone() ? intervalOf(inputs[position]) : missing;
  };
  const Interval a = operand(0), b = operand(1);
  const bool isExtreme = name == "max" || name == "min";
  if (has(node, kViews | kReshapes) || (isExtreme && inputs.size() != 2)) return a;
  if (kKeepInterval.contains(name) && (name != "repeat_interleave" || inputs.size() > 2))
    return {std::floor(a.low), std::ceil(a.high)};
  if (kGivePositions.contains(name)) return {0, termsOf(node, inputs)};
  if (name == "sum" || name == "cumsum") return times(a, {0, termsOf(node, inputs)});
  if (name == "add") return plus(a, times(b, operand(2, {1, 1})));
  if (name == "sub") return plus(a, times({-b.high, -b.low}, operand(2, {1, 1})));
  if (name == "rsub") return plus(b, times({-a.high, -a.low}, operand(2, {1, 1})));
  if (name == "mul") return times(a, b);
  if (name == "neg") return {-a.high, -a.low};
  if (name == "abs") return {0, std::max(-a.low, a.high)};
  if (name == "exp") return {std::exp(a.low), std::exp(a.high)};
  if (name == "relu") return greatest(a, {0, 0});
  if (name == "max" || name == "maximum" || name == "clamp_min") return greatest(a, b);
  if (name == "min" || name == "minimum" || name == "clamp_max") return least(a, b);
  if (name == "clamp" || name == "clip" || name == "hardtanh")
    return least(greatest(a, operand(1, {-HUGE_VAL, -HUGE_VAL})), operand(2, {HUGE_VAL, HUGE_VAL}));
  if (name == "where" && inputs.size() == 3) return b | operand(2);
  if (name == "masked_fill" || name == "index_put") return a | operand(2);
  if (name == "full" || name == "full_like") return b;
  if (name == "arange") return isNumber(modelOf(inputs[1])) && inputs.size() > 5 ? a | b : a | Interval{0, 0};
  if (name == "remainder" && b.low > 0) return {0, b.high};
  if ((name == "div" || name == "floordiv" || name == "floor_divide") && b.low > 0) {
    const Interval quotient = times(a, {1 / b.high, 1 / b.low});
    return {std::floor(quotient.low), std::ceil(quotient.high)};
  }
  return {};
}

std::optional<Interval> positionsAfter(const Node* node, const Stack& inputs) {
  static const Names names = {"max", "min", "median", "sort", "topk"};
  return names.contains(pureName(node)) ? std::optional(Interval{0, termsOf(node, inputs)}) : std::nullopt;
}

Linear linearFormOf(const IValue& integer) {
  if (integer.isInt()) return integer.toInt() != 0 ? Linear{{nullptr, integer.toInt()}} : Linear();
  const Variable& variable = *unbox<Variable>(integer);
  return variable.form.value_or(Linear{{variable.value, 1}});
}

std::optional<Linear> linearFormAfter(const Node* node, const Stack& inputs) {
  if (inputs.empty() || !std::ranges::all_of(inputs, [](const IValue& each) { return modelOf(each).isInt(); }))
    return std::nullopt;
  const std::vector<Linear> forms = c10::fmap(inputs, linearFormOf);
  const auto isLarge = [](const auto& term) { return term.second > kLargestFactor || term.second < -kLargestFactor; };
  if (std::ranges::any_of(forms, [&](const Linear& form) { return std::ranges::any_of(form, isLarge); }))
    return std::nullopt;
  Linear sum;
  const auto add = [&](size_t position, int64_t factor, int64_t divisor = 1) {
    for (const auto& [value, multiple] : forms[position]) sum[value] += multiple * factor / divisor;
  };
  const Symbol kind = node->kind();
  const auto divides = [&](const auto& term) { return term.second % inputs[1].toInt() == 0; };
  if (kind == aten::add || kind == aten::sub) {
    add(0, 1);
    add(1, kind == aten::add ? 1 : -1);
  } else if (kind == aten::neg) {
    add(0, -1);
  } else if (kind == aten::mul && (inputs[0].isInt() || inputs[1].isInt())) {
    inputs[0].isInt() ? add(1, inputs[0].toInt()) : add(0, inputs[1].toInt());
  } else if (kind == aten::floordiv && inputs[1].isInt() && inputs[1].toInt() > 0 &&
             std::ranges::all_of(forms[0], divides)) {
    add(0, 1, inputs[1].toInt());
  } else {
    return std::nullopt;
  }
  std::erase_if(sum, [](const auto& term) { return term.second == 0; });
  return sum;
}

}  // namespace cfopt

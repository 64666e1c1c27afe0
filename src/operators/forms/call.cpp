#include "operators/forms/call.h"

#include <ATen/ScalarOps.h>
#include <ATen/native/TypeProperties.h>

#include "operators/run.h"
#include "support/symbols.h"

namespace cfopt::forms {

IValue placeholderFor(const IValue& value) {
  const Expr* expr = unbox<Expr>(value);
  if (expr == nullptr) return value;
  if (expr->type() == Type::Bool) return false;
  return expr->isFloat() ? IValue(0.0) : IValue(0);
}

std::optional<size_t> Call::positionOf(const ArgumentKey& key) const {
  const int* given = std::get_if<int>(&key);
  const std::optional<int> found = given != nullptr ? *given : node_->schema().argumentIndexWithName(std::get<1>(key));
  if (!found || std::cmp_greater_equal(*found, arguments_.size())) return std::nullopt;
  return *found;
}

const IValue& Call::raw(const ArgumentKey& key) const {
  static const IValue none;
  const auto position = positionOf(key);
  return position ? arguments_[*position] : none;
}

const IValue& Call::operator[](const ArgumentKey& key) const {
  const IValue& value = raw(key);
  if (anyLeaf(value, [](const IValue& leaf) { return leaf.isCapsule(); }))
    refuseUnknownNumber("'" + node_->schema().arguments()[*positionOf(key)].name() + "'");
  return value;
}

int64_t Call::dim(int64_t rank, const ArgumentKey& key) const {
  return c10::maybe_wrap_dim((*this)[key].toInt(), rank);
}

View Call::view(const ArgumentKey& key) const {
  return raw(key).isTensor() ? code_.locate(raw(key).toTensor()) : View::of(code_.number(raw(key)));
}

Expr Call::scalar(const ArgumentKey& key, at::ScalarType dtype) const {
  const Expr value = view(key).load();
  // Specialising has tried a constant.
  if (!isConstant(input(key))) code_.require(fitsIn(value, dtype));
  return value.to(dtype);
}

at::ScalarType Call::commonDtype(c10::ArrayRef<int> positions) const {
  at::native::ResultTypeState state;
  for (const int position : positions) {
    const IValue value = placeholderFor(raw(position));
    if (value.isNone()) continue;
    state = at::native::update_result_type_state(
        value.isTensor() ? value.toTensor() : at::native::wrapped_scalar_tensor(value.toScalar()), state);
  }
  return at::native::result_type(state);
}

Stack Call::run(const Stack& arguments) const {
  const auto known = [](const IValue& leaf) { return leaf.isDevice() ? c10::Device(at::kCPU) : placeholderFor(leaf); };
  return runOperator(node_, c10::fmap(arguments, [&](const IValue& argument) { return mapLeaves(argument, known); }));
}

at::ScalarType Call::dtype() const {
  return *node_->output(0)->type()->expectRef<c10::TensorType>().scalarType();
}

View Call::result(size_t position) {
  results_[position] = standInFor(node_->output(position));
  return code_.adopt(results_[position].toTensor());
}

bool Call::reusesSelf() const {
  return node_->hasAttribute(cf::reuses) && code_.overwrites && code_.isPrivate(arguments_[0].toTensor());
}

View Call::updatedSelf() {
  if (reusesSelf()) return code_.locate((results_[0] = arguments_[0]).toTensor());
  View target = result();
  code_.copy(target, view(0));
  return target;
}

void Call::define(int64_t weight, Code::Element element) {
  if (reusesSelf()) return code_.compute(updatedSelf(), weight, element);
  const at::Tensor standIn = standInFor(node_->output());
  results_[0] = standIn;
  if (standIn.numel() != 1) return code_.compute(code_.adopt(standIn), weight, element);
  code_.bind(standIn, View::kOneValue, element(Index(standIn.dim(), code_.index(0))).to(standIn.scalar_type()));
}

}  // namespace cfopt::forms

#include "translate/call.h"

#include <ATen/ScalarOps.h>
#include <ATen/native/TypeProperties.h>

#include "operators/traps.h"

namespace cfopt::translate {
namespace {

bool holdsUnknownNumber(const IValue& value) {
  return anyLeaf(value, [](const IValue& leaf) { return unbox<Expr>(leaf) != nullptr; });
}

bool takesScalar(const c10::Argument& argument) {
  TypePtr type = argument.type();
  if (const auto optional = type->cast<c10::OptionalType>()) type = optional->getElementType();
  return type->kind() == c10::TypeKind::NumberType;
}

bool isWrittenArgument(const c10::Argument& argument) {
  return argument.alias_info() != nullptr && argument.alias_info()->isWrite();
}

}  // namespace

IValue placeholderFor(const IValue& value, int filler) {
  const Expr* expr = unbox<Expr>(value);
  if (expr == nullptr) return value;
  if (expr->type() == Type::Bool) return filler != 0;
  return expr->isFloat() ? IValue(static_cast<double>(filler)) : IValue(filler);
}

void refuseUnknownNumber(std::string_view what) {
  throw Refusal(c10::str(what, " is only known at run time"), Refusal::Cure::Unrolling);
}

Stack runOperator(const Node* node, Stack arguments) {
  if (node->schema().is_vararg() && node->kind() == aten::format) {
    arguments.emplace_back(static_cast<int64_t>(arguments.size()));
  }
  if (trapsOn(node, arguments)) throw Raises();
  torch::jit::Operation operation = node->getOperation();
  try {
    operation(arguments);
  } catch (const std::exception&) {
    throw Raises();
  }
  return arguments;
}

Call::Call(Emitter& code, const Node* node, Stack arguments)
    : code_(code),
      node_(node),
      schema_(node->schema()),
      arguments_(std::move(arguments)),
      isInPlace_(!schema_.arguments().empty() && isWrittenArgument(schema_.arguments()[0])) {
  for (const c10::Argument& argument : schema_.arguments()) {
    if (!mayBeUnknown_.empty() && isWrittenArgument(argument)) throw Refusal("it writes to '" + argument.name() + "'");
    mayBeUnknown_.push_back(takesScalar(argument));
  }
  mayBeUnknown_.resize(arguments_.size());
}

std::optional<size_t> Call::positionOf(const ArgumentKey& key) const {
  const int* given = std::get_if<int>(&key);
  const std::optional<int> found = given != nullptr ? *given : schema_.argumentIndexWithName(std::get<1>(key));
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
  if (holdsUnknownNumber(value)) refuseUnknownNumber("'" + schema_.arguments()[*positionOf(key)].name() + "'");
  return value;
}

int64_t Call::dim(int64_t rank, const ArgumentKey& key) const {
  return c10::maybe_wrap_dim((*this)[key].toInt(), rank);
}

View Call::view(const ArgumentKey& key) {
  return code_.read(raw(key).toTensor());
}

Operand Call::operand(const ArgumentKey& key) {
  return raw(key).isTensor() ? Operand(view(key)) : Operand(code_.number(raw(key)));
}

Expr Call::scalar(const ArgumentKey& key, at::ScalarType dtype) {
  const bool isTensor = raw(key).isTensor();
  const Expr value = isTensor ? view(key).load() : code_.number(raw(key));
  // The probe has tried a known number.
  if (isTensor || raw(key).isCapsule()) code_.require(fitsIn(value, dtype));
  return value.to(dtype);
}

at::ScalarType Call::commonDtype(c10::ArrayRef<int> positions) const {
  at::native::ResultTypeState state;
  for (const int position : positions) {
    const IValue value = placeholderFor(raw(position), 1);
    if (value.isNone()) continue;
    state = at::native::update_result_type_state(
        value.isTensor() ? value.toTensor() : at::native::wrapped_scalar_tensor(value.toScalar()), state);
  }
  return at::native::result_type(state);
}

void Call::allowUnknown(const ArgumentKey& key) {
  if (const auto position = positionOf(key)) mayBeUnknown_[*position] = true;
}

IValue Call::standInFor(size_t position) {
  const IValue& argument = mayBeUnknown_[position] ? arguments_[position] : (*this)[static_cast<int>(position)];
  return mapLeaves(argument, [&](const IValue& leaf) {
    if (leaf.isDevice() && !leaf.toDevice().is_cpu()) throw Refusal("it names the device " + leaf.toDevice().str());
    if (!leaf.isTensor() || position == large_) return placeholderFor(leaf, filler_);
    const at::Tensor& tensor = leaf.toTensor();
    if (tensor.numel() > code_.limits().work) throw Refusal("its operands are large enough for ATen");
    tensor.fill_(filler_);  // An error must not come from what the memory happened to hold.
    return leaf;
  });
}

Stack Call::run(Stack arguments) const {
  return runOperator(node_, std::move(arguments));
}

Stack& Call::probe() {
  if (results_) return *results_;
  Stack standIns;
  for (size_t position = 0; position < arguments_.size(); ++position) standIns.push_back(standInFor(position));
  return results_.emplace(run(std::move(standIns)));
}

View Call::result(size_t position) {
  const at::Tensor tensor = probe().at(position).toTensor();
  if (isInPlace_) {
    View target = code_.write(arguments_[0].toTensor());
    requireNoOverlap(target);
    return target;
  }
  if (code_.isBound(tensor)) throw Refusal("it returns a view, where the translation expects a new tensor");
  View view = code_.adopt(tensor);
  // The order of a result's strides follows that of the operands'.
  const bool hasOrder = std::ranges::count_if(view.sizes, [](int64_t size) { return size > 1; }) > 1;
  code_.factsOf(view.buffer).hasUncertainStrides =
      hasOrder && std::ranges::any_of(arguments_, [&](const IValue& argument) {
        return anyLeaf(argument, [&](const IValue& leaf) {
          return leaf.isTensor() && code_.factsOf(code_.bufferOf(leaf.toTensor())).hasUncertainStrides;
        });
      });
  return view;
}

View Call::updatedSelf() {
  if (isInPlace_) allowLarge(0);
  View target = result();
  if (!isInPlace_) code_.copy(target, view(0));
  return target;
}

void Call::requireNoOverlap(const View& target) {
  const auto check = [&](const IValue& leaf) {
    if (!leaf.isTensor()) return;
    const View operand = code_.locate(leaf.toTensor());
    if (operand.buffer != target.buffer) return;
    const bool isAligned = operand.sizes == target.sizes && operand.strides == target.strides;
    if (allowsTargetAsOperand_ && isAligned && target.numel() == 1) return;
    Expr isSafe = areDisjoint(target, operand);
    if (allowsTargetAsOperand_ && isAligned) isSafe = isSafe | (target.offset == operand.offset);
    if (isSafe.known() == 0) throw Refusal("the tensor that it writes overlaps another operand; clone that operand");
    code_.require(isSafe);
  };
  for (size_t position = 1; position < arguments_.size(); ++position) forEachLeaf(arguments_[position], check);
}

}  // namespace cfopt::translate

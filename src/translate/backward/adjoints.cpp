#include "translate/backward/adjoints.h"

#include <ATen/OpMathType.h>
#include <ATen/TensorUtils.h>

#include "operators/forms/call.h"
#include "operators/forms/totals.h"
#include "operators/operators.h"
#include "support/symbols.h"

namespace cfopt::translate {
namespace {

at::Tensor gradientStandIn(const Value* value) {
  const auto& type = value->type()->expectRef<c10::TensorType>();
  return at::empty(*type.sizes().concrete_sizes(), at::toOpMathType(*type.scalarType()));
}

bool isView(const Value* value) {
  return has(makerOf(value), kViews);
}

}  // namespace

void Adjoints::sumInto(const Value* input, const forms::View& sum) {
  code_.bind(standIns_[input] = gradientStandIn(input), sum.buffer);
}

void Adjoints::prepare(const Value* value) {
  if (reach_.of(value) != Often::Never) standInOf(value);
  if (reach_.of(value) == Often::Sometimes) flagOf(value);
}

void Adjoints::copyOut(const Value* value, const forms::View& out) {
  const forms::View gradient = of(value);
  // It started as -0.
  code_.compute(out, forms::kPlain, [&](const forms::Index& index) { return gradient.load(index) + 0; });
}

const at::Tensor& Adjoints::standInOf(const Value* value) {
  if (const auto found = standIns_.find(value); found != standIns_.end()) return found->second;
  if (const Value* sharer = sharerOf(value)) return standIns_[value] = standInOf(sharer);
  if (auto view = isView(value) ? asView(value) : std::nullopt) return standIns_[value] = std::move(*view);
  const at::Tensor& own = standIns_[value] = gradientStandIn(value);
  code_.fill(code_.adopt(own), -0.0);  // Adding to this zero folds away.
  return own;
}

std::optional<at::Tensor> Adjoints::asView(const Value* view) {
  const Node* node = makerOf(view);
  const at::Tensor viewed = standInOf(gradientSources(view)[0]);
  const std::vector<int64_t> sizes = *view->type()->expectRef<c10::TensorType>().sizes().concrete_sizes();
  if (has(node, kReshapes) && !at::detail::computeStride(viewed.sizes(), viewed.strides(), at::IntArrayRef(sizes)))
    return std::nullopt;
  // Its derivative then adds up the many terms for each element, more accurately than one by one.
  if (has(node, kOverlapsItself) && operatorOf(node).derivative &&
      c10::multiply_integers(sizes) >= forms::kLongReduction * viewed.numel())
    return std::nullopt;
  Stack operands = translator_.valuesOf(node->inputs());
  size_t position = 0;
  operands[0] = mapLeaves(operands[0], [&](const IValue& leaf) {
    return !operands[0].isList() || position++ == view->offset() ? IValue(viewed) : leaf;
  });
  forms::Call call(code_, node, std::move(operands));
  std::get<KernelForm>(operatorOf(node).kernel)(call);
  const IValue& result = call.results()[0];
  return (result.isList() ? result.toListRef()[view->offset()] : result).toTensor();
}

const Value* Adjoints::sharerOf(const Value* value) {
  if (!sharers_.contains(value)) sharers_.emplace(value, findSharer(value));
  return sharers_.at(value);
}

const Value* Adjoints::findSharer(const Value* value) {
  const Node* node = value->node();
  if (const auto carry = carryAt(value)) {
    if (!staysInPlace(*carry)) return nullptr;
    return value == carry->parameter ? carry->result : reach_.isActive(carry->initial) ? carry->initial : nullptr;
  }
  if (node->kind() == prim::If) {
    const auto sharerIn = [&](const Block* side) { return firstSharerIn(side, side->outputs()[value->offset()]); };
    const Value* sharer = sharerIn(node->blocks()[0]);
    return sharer == sharerIn(node->blocks()[1]) ? sharer : nullptr;
  }
  const bool updates = has(node, kUpdates) && node->hasAttribute(cf::reuses);
  return updates && reach_.isActive(node->input(0)) && !isView(node->input(0)) ? node->input(0) : nullptr;
}

const Value* Adjoints::firstSharerIn(const Block* block, const Value* value) {
  while (value->node() != block->param_node() && isInside(value->node(), block) && sharerOf(value) != nullptr)
    value = sharerOf(value);
  return value;
}

bool Adjoints::staysInPlace(const Carry& carry) {
  const Node* maker = carry.initial->node();
  return maker->kind() == aten::alias && maker->hasAttribute(cf::reuses) &&
         firstSharerIn(carry.parameter->node()->owningBlock(), carry.next) == carry.parameter;
}

const forms::View& Adjoints::flagOf(const Value* value) {
  if (!flags_.contains(value)) code_.fill(flags_[value] = code_.reserve({}, at::kBool), 0);
  return flags_.at(value);
}

forms::Expr Adjoints::isReached(const Value* value) {
  const Often often = reach_.of(value);
  return often == Often::Sometimes ? flagOf(value).load() : code_.number(often == Often::Always);
}

void Adjoints::markReached(const Value* value, forms::Expr condition) {
  if (reach_.of(value) == Often::Sometimes) flagOf(value).store({}, isReached(value) | condition);
}

void Adjoints::pass(const Value* from, forms::Expr condition, const Value* to) {
  if (reach_.of(to) == Often::Never) return;
  if (!code_.areSame(standInOf(from), standInOf(to))) code_.add(of(to), of(from));
  markReached(to, condition);
}

}  // namespace cfopt::translate

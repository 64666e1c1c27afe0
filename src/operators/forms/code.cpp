#include "operators/forms/code.h"

#include <ATen/ExpandUtils.h>
#include <c10/util/strides.h>

#include "operators/forms/totals.h"
#include "support/location.h"
#include "support/refusal.h"

namespace cfopt::forms {
namespace {

/// With no more steps than this for each element, a kernel form keeps up with ATen at any size.
constexpr int64_t kStepsForElement = 4;

std::vector<kernel::Value> valuesOf(const Exprs& exprs) {
  return c10::fmap(exprs, [](const Expr& expr) { return expr.value(); });
}

Exprs exprsOf(kernel::Builder& builder, const std::vector<kernel::Value>& values) {
  return c10::fmap(values, [&](kernel::Value value) { return Expr(builder, value); });
}

at::ScalarType widened(at::ScalarType dtype) {
  constexpr std::array kDtypeOfType{at::kBool, at::kInt, at::kLong, at::kFloat, at::kDouble};
  return kDtypeOfType.at(static_cast<size_t>(arithmeticTypeOf(dtype)));
}

}  // namespace

IValue numberFrom(Expr expr) {
  if (expr.type() != Type::Bool) expr = expr.to(expr.isFloat() ? Type::F64 : Type::I64);
  if (const auto real = expr.builder().realOf(expr.value())) return *real;
  if (const auto integer = expr.known()) return expr.type() == Type::Bool ? IValue(*integer != 0) : IValue(*integer);
  return box(expr);
}

Code::Code(const Limits& limits, bool diagnoses) : limits_(limits) {
  if (!diagnoses) return;
  diagnosis_ = scratch({}, at::kInt);
  diagnosis_->store({}, index(0));
}

void Code::setNode(const Node* node) {
  node_ = node;
  builder().setLine(cfopt::locate(node).line);
  largest_ = 0;
  for (const auto values : {node->inputs(), node->outputs()}) {
    for (const Value* tensor : values | std::views::filter(isTensor))
      largest_ = std::max<int64_t>(largest_, tensor->type()->expectRef<c10::TensorType>().numel().value_or(0));
  }
}

Expr Code::number(const IValue& value) {
  if (const Expr* expr = unbox<Expr>(value)) return *expr;
  if (value.isBool()) return wrap(builder().boolean(value.toBool()));
  if (value.isInt()) return wrap(builder().integer(Type::I64, value.toInt()));
  if (value.isDouble()) return literal(Type::F64, value.toDouble());
  throw Refusal("kernels cannot compute with " + describe(value));
}

void Code::require(Expr condition, const Node* statement) {
  if (statement != nullptr) raiseStatements_.push_back(statement);
  if (!diagnosis_) return builder().check(condition.value());
  const int64_t site = statement != nullptr ? static_cast<int64_t>(raiseStatements_.size()) : -1;
  const Expr earlier = diagnosis();
  diagnosis_->store({}, select(condition | (earlier != 0), earlier, site));
}

Expr Code::checkedIndex(Expr position, int64_t size, bool countsFromEnd) {
  if (countsFromEnd) position = select(position < 0, position + size, position);
  const Expr isInRange = (position >= 0) & (position < size);
  require(isInRange);
  return select(isInRange, position.to(Type::I32), 0);
}

void Code::bind(const at::Tensor& standIn, int buffer, std::optional<Expr> value) {
  memories_[standIn.storage().unsafeGetStorageImpl()] = {standIn, buffer, index(0), value};
}

View Code::adopt(const at::Tensor& standIn) {
  const auto size = static_cast<int64_t>(standIn.storage().nbytes() / standIn.element_size());
  if (size > limits_.elements) throw Refusal(c10::str("a tensor of ", size, " elements is large enough for ATen"));
  memory_ += size;
  if (memory_ > limits_.memory) throw Refusal("the tensors up to here take too much memory for one kernel");
  bind(standIn, builder_.addBuffer({kernel::Buffer::Role::Private, storageOf(widened(standIn.scalar_type())), size}));
  return locate(standIn);
}

View Code::scratch(at::IntArrayRef sizes, at::ScalarType dtype) {
  return adopt(at::empty(sizes, dtype));
}

View Code::reserve(at::IntArrayRef sizes, at::ScalarType dtype) {
  const kernel::Buffer buffer{kernel::Buffer::Role::Private, storageOf(widened(dtype)), c10::multiply_integers(sizes)};
  return {builder_.addBuffer(buffer), dtype, at::DimVector(sizes), c10::contiguous_strides(sizes), index(0)};
}

at::Tensor Code::movedTo(const at::Tensor& standIn, Expr offset) {
  if (standIn.numel() == 0) return standIn;
  at::Tensor moved = at::from_blob(standIn.data_ptr(), standIn.sizes(), standIn.strides(), standIn.options());
  memories_[moved.storage().unsafeGetStorageImpl()] = {moved, bufferOf(standIn), offset, memoryOf(standIn).value};
  return moved;
}

const Code::Memory& Code::memoryOf(const at::Tensor& standIn) const {
  return memories_.at(standIn.storage().unsafeGetStorageImpl());
}

bool Code::isPrivate(const at::Tensor& standIn) const {
  return bufferOf(standIn) >= 0 && builder_.buffers()[bufferOf(standIn)].role == kernel::Buffer::Role::Private;
}

bool Code::areSame(const at::Tensor& a, const at::Tensor& b) const {
  const Memory& first = memoryOf(a);
  const Memory& second = memoryOf(b);
  return first.buffer == second.buffer &&
         first.value.value_or(first.start).value() == second.value.value_or(second.start).value() &&
         a.storage_offset() == b.storage_offset() && a.sizes() == b.sizes() && a.strides() == b.strides();
}

View Code::locate(const at::Tensor& standIn) {
  const Memory& memory = memoryOf(standIn);
  return {memory.buffer,
          standIn.scalar_type(),
          at::DimVector(standIn.sizes()),
          at::DimVector(standIn.strides()),
          memory.start + standIn.storage_offset(),
          memory.value};
}

Expr Code::whileHealthy(Expr condition) {
  return diagnosis_ ? condition & (diagnosis() == 0) : condition;
}

Exprs Code::beginLoop(Expr trips, Expr condition, const Exprs& carried) {
  return exprsOf(builder(), builder().beginLoop(trips.value(), whileHealthy(condition).value(), valuesOf(carried)));
}

Exprs Code::endLoop(Expr condition, const Exprs& carried) {
  return exprsOf(builder(), builder().endLoop(whileHealthy(condition).value(), valuesOf(carried)));
}

void Code::when(Expr condition, c10::function_ref<void()> body) {
  if (const auto known = condition.known()) return *known != 0 ? body() : void();
  builder().beginIf(condition.value());
  body();
  builder().endIf();
}

Exprs Code::fold(at::IntArrayRef sizes, int64_t weight, Exprs initial, Step step) {
  const int64_t count = c10::multiply_integers(sizes);
  if (count == 0) return initial;
  const int64_t outer = std::exchange(repeats_, repeats_ * count);
  const int64_t elements = outer == 1 ? limits_.elements : std::min(largest_, limits_.elements);
  if (repeats_ > std::max(limits_.work, kStepsForElement * elements))
    throw Refusal("its operands are large enough for ATen");
  Index index;
  Exprs results = foldFrom(sizes, std::max<int64_t>(weight, 1), index, std::move(initial), step);
  repeats_ = outer;
  return results;
}

Exprs Code::foldFrom(at::IntArrayRef sizes, int64_t weight, Index& index, Exprs values, Step step) {
  if (sizes.empty()) return step(index, values);
  const auto visit = [&](Expr position, Exprs current) {
    index.push_back(position);
    Exprs next = foldFrom(sizes.slice(1), weight, index, std::move(current), step);
    index.pop_back();
    return next;
  };
  if (sizes[0] == 1 || c10::multiply_integers(sizes) * weight <= kUnrolledWeight) {
    for (int64_t i = 0; i < sizes[0]; ++i) values = visit(this->index(i), std::move(values));
    return values;
  }
  const kernel::Value always = builder().boolean(true);
  const Exprs parameters =
      exprsOf(builder(), builder().beginLoop(builder().integer(Type::I64, sizes[0]), always, valuesOf(values)));
  const Exprs next = visit(parameters[0].to(Type::I32), {parameters.begin() + 1, parameters.end()});
  return exprsOf(builder(), builder().endLoop(always, valuesOf(next)));
}

void Code::forEach(at::IntArrayRef sizes, int64_t weight, c10::function_ref<void(const Index&)> visit) {
  fold(sizes, weight, {}, [&](const Index& index, const Exprs& none) {
    visit(index);
    return none;
  });
}

void Code::compute(const View& target, int64_t weight, Element element) {
  const at::DimVector order = target.memoryOrder();
  forEach(target.permute(order).sizes, weight, [&](const Index& permuted) {
    Index index = permuted;
    for (size_t i = 0; i < order.size(); ++i) index[order[i]] = permuted[i];
    target.store(index, element(index));
  });
}

void Code::copy(const View& target, const View& source) {
  compute(target, kPlain, [&](const Index& index) { return source.load(index); });
}

void Code::add(const View& target, const View& source) {
  accumulate(*this, at::infer_size_dimvector(target.sizes, source.sizes), kPlain, {target},
             [&](const Index& index) { return Exprs{source.load(index)}; });
}

void Code::fill(const View& target, double value) {
  compute(target, kPlain, [&](const Index&) { return literal(Type::F64, value); });
}

}  // namespace cfopt::forms

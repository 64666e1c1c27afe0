#include "translate/emitter.h"

#include "support/location.h"
#include "translate/refusal.h"

namespace cfopt::translate {
namespace {

/// The weight of the elements that one straight run of code may cover.
constexpr int64_t kUnrolledWeight = 16;

std::vector<kernel::Value> valuesOf(const Exprs& exprs) {
  std::vector<kernel::Value> values;
  for (const Expr& expr : exprs) values.push_back(expr.value());
  return values;
}

Exprs exprsOf(kernel::Builder& builder, const std::vector<kernel::Value>& values) {
  Exprs exprs;
  for (const kernel::Value value : values) exprs.emplace_back(builder, value);
  return exprs;
}

at::ScalarType widened(at::ScalarType dtype) {
  constexpr std::array kDtypeOfType{at::kBool, at::kInt, at::kLong, at::kFloat, at::kDouble};
  return kDtypeOfType.at(static_cast<size_t>(arithmeticTypeOf(dtype)));
}

/// What the sides of an If must copy is only known once both are built, so the copies follow in a second If on the same
/// condition. This joins each such pair.
void joinSplitIfs(kernel::Block& block) {
  std::vector<kernel::Instruction> joined;
  for (kernel::Instruction& instruction : block.instructions) {
    kernel::Instruction* last = joined.empty() ? nullptr : &joined.back();
    if (last == nullptr || last->op != Op::If || instruction.op != Op::If || !last->results.empty() ||
        last->operands != instruction.operands) {
      joined.push_back(std::move(instruction));
      continue;
    }
    for (size_t side = 0; side < 2; ++side) {
      std::ranges::move(instruction.blocks[side].instructions, std::back_inserter(last->blocks[side].instructions));
      last->blocks[side].yields = instruction.blocks[side].yields;
    }
    last->results = instruction.results;
  }
  block.instructions = std::move(joined);
  for (kernel::Instruction& instruction : block.instructions) std::ranges::for_each(instruction.blocks, joinSplitIfs);
}

}  // namespace

IValue numberFrom(Expr expr) {
  if (expr.type() != Type::Bool) expr = expr.to(expr.isFloat() ? Type::F64 : Type::I64);
  if (const auto real = expr.builder().realOf(expr.value())) return *real;
  if (const auto integer = expr.known()) return expr.type() == Type::Bool ? IValue(*integer != 0) : IValue(*integer);
  return box(expr);
}

Emitter::Emitter(const Limits& limits, bool diagnoses) : limits_(limits) {
  if (!diagnoses) return;
  diagnosis_ = scratch({}, at::kInt);
  diagnosis_->store({}, index(0));
}

void Emitter::setNode(const Node* node) {
  node_ = node;
  builder().setLine(cfopt::locate(node).line);
}

kernel::Kernel Emitter::finish() {
  kernel::Kernel kernel = std::move(builder()).finish();
  joinSplitIfs(kernel.body);
  return kernel;
}

Expr Emitter::number(const IValue& value) {
  if (const Expr* expr = unbox<Expr>(value)) return *expr;
  if (value.isBool()) return wrap(builder().boolean(value.toBool()));
  if (value.isInt()) return wrap(builder().integer(Type::I64, value.toInt()));
  if (value.isDouble()) return literal(Type::F64, value.toDouble());
  throw Refusal("kernels cannot compute with " + describe(value));
}

void Emitter::require(Expr condition, const Node* statement) {
  if (statement != nullptr) raiseStatements_.push_back(statement);
  if (!diagnosis_) return builder().check(condition.value());
  const int64_t site = statement != nullptr ? static_cast<int64_t>(raiseStatements_.size()) : -1;
  const Expr earlier = diagnosis();
  diagnosis_->store({}, select(condition | (earlier != 0), earlier, site));
}

Expr Emitter::checkedIndex(Expr position, int64_t size, bool countsFromEnd) {
  if (countsFromEnd) position = select(position < 0, position + size, position);
  const Expr isInRange = (position >= 0) & (position < size);
  require(isInRange);
  return select(isInRange, position.to(Type::I32), 0);
}

int Emitter::addBuffer(kernel::Buffer buffer, at::ScalarType dtype) {
  if (buffer.size > INT32_MAX) throw Refusal("a tensor of one sample spans 2^31 elements or more");
  state_.facts.push_back({.dtype = dtype});
  return builder().addBuffer(std::move(buffer));
}

void Emitter::bind(const at::Tensor& standIn, int buffer) {
  memories_[standIn.storage().unsafeGetStorageImpl()] = {standIn, buffer, index(0)};
}

bool Emitter::isBound(const at::Tensor& tensor) const {
  return tensor.has_storage() && memories_.contains(tensor.storage().unsafeGetStorageImpl());
}

View Emitter::adopt(const at::Tensor& standIn) {
  if (standIn.layout() != at::kStrided || !standIn.is_cpu() || standIn.requires_grad()) {
    throw Refusal("its result is not an ordinary tensor");
  }
  const auto size = static_cast<int64_t>(standIn.storage().nbytes() / standIn.element_size());
  if (size > limits_.elements) throw Refusal(c10::str("a tensor of ", size, " elements is large enough for ATen"));
  state_.memory += size;
  if (state_.memory > limits_.memory) throw Refusal("the tensors up to here take too much memory for one kernel");
  const at::ScalarType dtype = standIn.scalar_type();
  const int buffer = addBuffer({kernel::Buffer::Role::Private, storageOf(widened(dtype)), size}, dtype);
  bind(standIn, buffer);
  log(CopyEvent::Kind::Create, buffer);
  return locate(standIn);
}

View Emitter::scratch(at::IntArrayRef sizes, at::ScalarType dtype) {
  return adopt(at::empty(sizes, dtype));
}

at::Tensor Emitter::movedTo(const at::Tensor& standIn, Expr offset) {
  if (standIn.numel() == 0) return standIn;
  at::Tensor moved = at::from_blob(standIn.data_ptr(), standIn.sizes(), standIn.strides(), standIn.options());
  memories_[moved.storage().unsafeGetStorageImpl()] = {moved, bufferOf(standIn), offset};
  return moved;
}

const Emitter::Memory& Emitter::memoryOf(const at::Tensor& standIn) const {
  if (!standIn.defined() || !isBound(standIn)) throw Refusal("an operand is not an ordinary tensor");
  return memories_.at(standIn.storage().unsafeGetStorageImpl());
}

bool Emitter::areSame(const at::Tensor& a, const at::Tensor& b) const {
  return bufferOf(a) == bufferOf(b) && startOf(a).value() == startOf(b).value() &&
         a.storage_offset() == b.storage_offset() && a.sizes() == b.sizes() && a.strides() == b.strides();
}

bool Emitter::hasStridesOf(const at::Tensor& copy, const at::Tensor& source) {
  for (int64_t dim = 0; dim < copy.dim(); ++dim) {
    if (copy.size(dim) > 1 && copy.stride(dim) != source.stride(dim)) return false;
  }
  return copy.numel() <= 1 || !factsOf(bufferOf(source)).hasUncertainStrides;
}

void Emitter::requireNoGrad(const at::Tensor& standIn) const {
  const int buffer = bufferOf(standIn);
  const bool mayBeAnother =
      takesPartInRenaming(state_.log, buffer) && std::ranges::any_of(state_.facts, &BufferFacts::requiresGrad);
  if (state_.facts[buffer].requiresGrad || mayBeAnother) throw Refusal("the tensor may require gradients");
}

View Emitter::locate(const at::Tensor& standIn) {
  const Memory& memory = memoryOf(standIn);
  if (standIn.scalar_type() != factsOf(memory.buffer).dtype) throw Refusal("an operand is a view of another dtype");
  return {memory.buffer, standIn.scalar_type(), at::DimVector(standIn.sizes()), at::DimVector(standIn.strides()),
          memory.start + standIn.storage_offset()};
}

View Emitter::read(const at::Tensor& standIn) {
  View view = locate(standIn);
  log(CopyEvent::Kind::Read, view.buffer);
  return view;
}

View Emitter::write(const at::Tensor& standIn) {
  View view = read(standIn);
  if (factsOf(view.buffer).isShared) throw Refusal("it writes to a tensor that all samples share");
  factsOf(view.buffer).isWritten = true;
  log(CopyEvent::Kind::Write, view.buffer);
  return view;
}

void Emitter::log(CopyEvent::Kind kind, int buffer, int source) {
  state_.log.push_back({kind, buffer, source, node_});
}

Expr Emitter::whileHealthy(Expr condition) {
  return diagnosis_ ? condition & (diagnosis() == 0) : condition;
}

Exprs Emitter::beginLoop(Expr trips, Expr condition, const Exprs& carried) {
  log(CopyEvent::Kind::BeginLoop);
  return exprsOf(builder(), builder().beginLoop(trips.value(), whileHealthy(condition).value(), valuesOf(carried)));
}

Exprs Emitter::endLoop(Expr condition, const Exprs& carried) {
  log(CopyEvent::Kind::EndLoop);
  return exprsOf(builder(), builder().endLoop(whileHealthy(condition).value(), valuesOf(carried)));
}

Exprs Emitter::fold(at::IntArrayRef sizes, int64_t weight, Exprs initial, Step step) {
  const int64_t count = c10::multiply_integers(sizes);
  if (count == 0) return initial;
  const int64_t outer = std::exchange(state_.repeats, state_.repeats * count);
  if (state_.repeats > limits_.work) throw Refusal("its operands are large enough for ATen");
  Index index;
  Exprs results = foldFrom(sizes, std::max<int64_t>(weight, 1), index, std::move(initial), step);
  state_.repeats = outer;
  return results;
}

Exprs Emitter::foldFrom(at::IntArrayRef sizes, int64_t weight, Index& index, Exprs values, Step step) {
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

void Emitter::forEach(at::IntArrayRef sizes, int64_t weight, c10::function_ref<void(const Index&)> visit) {
  fold(sizes, weight, {}, [&](const Index& index, const Exprs& none) {
    visit(index);
    return none;
  });
}

void Emitter::compute(const View& target, int64_t weight, c10::function_ref<Expr(const Index&)> element) {
  forEach(target.sizes, weight, [&](const Index& index) { target.store(index, element(index)); });
}

void Emitter::copy(const View& target, const View& source) {
  compute(target, kCheap, [&](const Index& index) { return source.load(index); });
}

}  // namespace cfopt::translate

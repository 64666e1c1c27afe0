// The parts of Vectoriser and Memory for a sample that has the lanes to itself: they are trips of its element loops.
#include "codegen/cpu/vectoriser.h"
#include "kernel/rewriter.h"

namespace cfopt::codegen {

using kernel::Instruction;
using kernel::Op;
using kernel::Type;

// Whole vectors of trips, and then the rest under a mask. Each lane has its own total for each carry.
void Vectoriser::emitElementLoop(const Instruction& loop, const kernel::ElementLoop& elements) {
  const kernel::Block& body = loop.blocks[0];
  const int64_t width = lanes_.shape.lanes(), whole = elements.trips / width * width;
  const Bundle initial = valuesOf(kernel::after(2, loop.operands));
  Bundle totals;
  for (const auto& [op, start] : llvm::zip_equal(elements.reductions, initial)) {
    llvm::Value* zero = llvm::ConstantExpr::getBinOpIdentity(
        start[0]->getType()->isFloatingPointTy() ? llvm::Instruction::FAdd : llvm::Instruction::Add,
        start[0]->getType());
    totals.push_back(lanes_.spread(op == Op::Add ? Wide{zero} : start));
  }
  const auto emitTrips = [&](llvm::Value* first, const Wide& mask, const Bundle& before) {
    const Wide numbers =
        lanes_.apply(Op::Add, Type::I32, {lanes_.numbers(), lanes_.cast({first}, Type::I64, Type::I32)});
    values_[body.parameters[0]] = lanes_.cast(numbers, Type::I32, Type::I64);
    for (size_t i = 0; i < before.size(); ++i) values_[body.parameters[i + 1]] = before[i];
    trips_ = Trips{&elements, first};
    const Bundle yields = emitBlock(body, mask, varies(mask));
    trips_.reset();
    return Bundle(yields.begin() + 1, yields.end());
  };
  if (whole > 0) {
    totals.push_back({ir_.getInt64(0)});
    const auto step = [&](Bundle& state) {
      llvm::Value* first = state.back()[0];
      state = emitTrips(first, mask_, Bundle(state.begin(), state.end() - 1));
      state.push_back({ir_.CreateNSWAdd(first, ir_.getInt64(width))});
      return ir_.CreateICmpSLT(state.back()[0], ir_.getInt64(whole));
    };
    totals = emitDoWhile(ir_, "elements", totals, step, Odds::Likely);
    totals.pop_back();
  }
  if (whole < elements.trips) {
    const Wide rest =
        lanes_.apply(Op::Lt, Type::I32, {lanes_.numbers(), lanes_.integer(Type::I32, elements.trips - whole)});
    const Bundle last = emitTrips(ir_.getInt64(whole), rest, totals);
    for (size_t i = 0; i < totals.size(); ++i) totals[i] = lanes_.select(rest, last[i], totals[i]);
  }
  for (const auto& [result, op, start, total] : llvm::zip_equal(loop.results, elements.reductions, initial, totals)) {
    const Type type = kernel_.types[result];
    const Wide joined{lanes_.reduce(op, type, total)};
    values_[result] = op == Op::Add ? lanes_.apply(op, type, {start, joined}) : joined;
  }
}

llvm::Value* Vectoriser::startOfRun(const Instruction& access) {
  if (!trips_ || !trips_->loop->isContiguous(access)) return nullptr;
  const kernel::Affine& form = trips_->loop->affine.at(access.operands[0]);
  llvm::Type* type = scalarType(ir_.getContext(), kernel_.types[access.operands[0]]);
  const auto fitted = [&](llvm::Value* integer) { return ir_.CreateSExtOrTrunc(integer, type); };
  llvm::Value* start = fitted(ir_.getInt64(form.constant));
  for (const auto& [value, factor] : form.terms)
    start = ir_.CreateAdd(start, ir_.CreateMul(fitted(values_[value][0]), fitted(ir_.getInt64(factor))));
  return ir_.CreateAdd(ir_.CreateSExt(start, ir_.getInt64Ty()), trips_->first);
}

Wide Memory::loadRun(int buffer, llvm::Value* start, const Samples& samples, const Wide& mask) {
  const Array& array = arrays_[buffer];
  llvm::Value* first = addresses(array, {start}, samples)[0];
  if (!varies(mask)) return loaded(array, lanes_.loadRow(array.element, first));
  return loaded(array, lanes_.eachPart([&](int part) {
    llvm::Type* type = lanes_.partType(array.element);
    return ir_.CreateMaskedLoad(type, ir_.CreateConstGEP1_32(type, first, part), llvm::Align(1),
                                lanes_.toCondition(mask[part]), llvm::Constant::getNullValue(type));
  }));
}

void Memory::storeRun(int buffer, llvm::Value* start, Wide value, const Samples& samples, const Wide& mask) {
  const Array& array = arrays_[buffer];
  if (array.buffer->role == kernel::Buffer::Role::Sum)
    value = lanes_.apply(Op::Add, loadedType(array.buffer->storage), {loadRun(buffer, start, samples, mask), value});
  const Wide elements = toStore(array, lanes_.spread(value));
  const auto write = [&] {
    llvm::Value* first = addresses(array, {start}, samples)[0];
    if (!varies(mask)) return lanes_.storeRow(elements, first);
    for (int part = 0; part < std::ssize(elements); ++part) {
      ir_.CreateMaskedStore(elements[part], ir_.CreateConstGEP1_32(elements[part]->getType(), first, part),
                            llvm::Align(1), lanes_.toCondition(mask[part]));
    }
  };
  if (array.buffer->role != kernel::Buffer::Role::InOut) return write();
  emitIf(ir_, frame_.beforeStop(samples.ids)[0], "unfailed", write, Odds::Likely);
}

}  // namespace cfopt::codegen

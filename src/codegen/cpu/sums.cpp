// The part of Memory that adds to a Sum. A thread has a copy of its own, so nothing here is atomic, and the order of
// the additions is fixed.
#include "codegen/cpu/memory.h"

namespace cfopt::codegen {
namespace {

bool isSumInRows(const kernel::Buffer& buffer, const Layout& layout) {
  return buffer.role == kernel::Buffer::Role::Sum && layout.place == Layout::Place::Rows;
}

}  // namespace

void Memory::beginSums() {
  for (const Array& array : arrays_) {
    if (!isSumInRows(*array.buffer, array.layout)) continue;
    const int64_t bytes = array.layout.rows * lanes_.shape.lanes() * bytesOf(array.buffer->storage);
    ir_.CreateMemSet(array.scratch, ir_.getInt8(0), bytes, llvm::Align(1));
  }
}

void Memory::endSums() {
  for (const Array& array : arrays_) {
    if (!isSumInRows(*array.buffer, array.layout)) continue;
    emitFor(ir_, array.layout.rows, "sum", [&](llvm::Value* row) {
      const Wide terms = lanes_.loadRow(array.element, rowAddress(array, row));
      addToCaller(array, row, lanes_.reduce(kernel::Op::Add, loadedType(array.buffer->storage), terms));
    });
  }
}

void Memory::addToCaller(const Array& array, llvm::Value* offset, llvm::Value* term) {
  llvm::Value* place = ir_.CreateGEP(array.element, array.outside, offset);
  ir_.CreateStore(ir_.CreateFAdd(ir_.CreateLoad(array.element, place), term), place);
}

void Memory::add(int buffer, const Wide& offset, const Wide& value, const Samples& samples, const Wide& mask,
                 bool isOnce) {
  const Array& array = arrays_[buffer];
  if (isOnce) return addToCaller(array, offset[0], value[0]);
  const kernel::Type type = loadedType(array.buffer->storage);
  const Wide terms = lanes_.select(mask, lanes_.spread(value), Lanes::zeroLike(value));
  if (array.layout.place == Layout::Place::Rows) {
    const Wide totals = lanes_.apply(kernel::Op::Add, type, {load(buffer, offset, samples, mask), terms});
    return store(buffer, offset, totals, samples, mask, /*keepsDeadLanes=*/false);
  }
  if (!varies(offset)) return addToCaller(array, offset[0], lanes_.reduce(kernel::Op::Add, type, terms));
  // Several lanes may name one element.
  llvm::Type* offsetType = offset[0]->getType()->getScalarType();
  if (laneRows_ == nullptr) laneRows_ = frame_.allocate(int64_t{2} * lanes_.shape.lanes(), sizeof(double), "lanes");
  llvm::Value* termRow = ir_.CreateConstGEP1_32(ir_.getDoubleTy(), laneRows_, lanes_.shape.lanes());
  lanes_.storeRow(offset, laneRows_);
  lanes_.storeRow(terms, termRow);
  emitForEachBit(ir_, lanes_.bits(mask), [&](llvm::Value* lane) {
    llvm::Value* place = ir_.CreateLoad(offsetType, ir_.CreateGEP(offsetType, laneRows_, lane));
    addToCaller(array, place, ir_.CreateLoad(array.element, ir_.CreateGEP(array.element, termRow, lane)));
  });
}

}  // namespace cfopt::codegen

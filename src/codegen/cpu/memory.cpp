#include "codegen/cpu/memory.h"

namespace cfopt::codegen {

Memory::Memory(Lanes& lanes, Frame& frame, const std::vector<kernel::Buffer>& buffers, std::vector<Layout> layouts)
    : lanes_(lanes),
      ir_(lanes.ir),
      frame_(frame),
      sink_(frame.allocate(1, sizeof(double), "sink")),
      idRow_(frame.allocate(lanes.shape.lanes(), sizeof(int32_t), "ids")) {
  const llvm::Function& entry = *ir_.GetInsertBlock()->getParent();
  ir_.CreateStore(ir_.getInt64(0), sink_);
  unsigned position = 0;
  for (const auto& [buffer, layout] : llvm::zip_equal(buffers, layouts)) {
    Array array{&buffer, std::move(layout), elementType(ir_.getContext(), buffer.storage)};
    if (buffer.role != kernel::Buffer::Role::Private) {
      const auto argument = [&](unsigned list, llvm::Type* type) -> llvm::Value* {
        return ir_.CreateLoad(type, ir_.CreateConstGEP1_32(type, entry.getArg(list), position));
      };
      array.outside = argument(0, ir_.getPtrTy());
      if (buffer.role != kernel::Buffer::Role::Shared) {
        array.stride = buffer.sampleStride ? ir_.getInt64(*buffer.sampleStride) : argument(1, ir_.getInt64Ty());
      }
      ++position;
    }
    if (array.layout.place != Layout::Place::Direct) {
      const int64_t width = array.layout.place == Layout::Place::Rows ? lanes.shape.lanes() : 1;
      array.scratch = frame.allocate(array.layout.rows, width * bytesOf(buffer.storage), "buffer");
    }
    arrays_.push_back(std::move(array));
  }
}

llvm::Value* Memory::rowAddress(const Array& array, llvm::Value* row) const {
  return ir_.CreateGEP(llvm::ArrayType::get(array.element, lanes_.shape.lanes()), array.scratch, row);
}

Wide Memory::addresses(const Array& array, const Wide& offset, const Samples& samples) {
  const auto advance = [&](llvm::Value* base, const Wide& elements) {
    Wide pointers;
    for (llvm::Value* part : elements) pointers.push_back(ir_.CreateGEP(array.element, base, part));
    return pointers;
  };
  if (array.layout.place == Layout::Place::Scalar) return advance(array.scratch, offset);
  if (array.layout.place == Layout::Place::Rows) {
    if (!array.layout.sparseRows.empty()) {
      const int64_t row = array.layout.sparseRows.at(llvm::cast<llvm::ConstantInt>(offset[0])->getSExtValue());
      return {rowAddress(array, ir_.getInt64(row))};
    }
    if (!varies(offset)) return {rowAddress(array, offset[0])};
    const Wide numbers = lanes_.numbers();
    return advance(array.scratch, lanes_.eachPart([&](int part) {
      llvm::Value* row = ir_.CreateTrunc(offset[part], numbers[part]->getType());
      return ir_.CreateAdd(ir_.CreateMul(row, llvm::ConstantInt::get(row->getType(), lanes_.shape.lanes())),
                           numbers[part]);
    }));
  }
  if (array.stride == nullptr || array.buffer->role == kernel::Buffer::Role::Sum) return advance(array.outside, offset);
  using kernel::Type;
  const Wide ids = lanes_.cast(samples.ids, Type::I32, Type::I64);
  const Wide starts = lanes_.apply(kernel::Op::Mul, Type::I64, {ids, Wide{array.stride}});
  if (!varies(offset)) return advance(ir_.CreateGEP(array.element, array.outside, offset[0]), starts);
  const Wide wide =
      lanes_.cast(offset, offset[0]->getType()->isIntOrIntVectorTy(32) ? Type::I32 : Type::I64, Type::I64);
  return advance(array.outside, lanes_.apply(kernel::Op::Add, Type::I64, {starts, wide}));
}

// Without masked instructions, LLVM would branch on each lane.
Wide Memory::redirectDeadLanes(const Wide& pointers, const Wide& mask) {
  return lanes_.select(mask, pointers, {sink_});
}

Wide Memory::load(int buffer, const Wide& offset, const Samples& samples, const Wide& mask) {
  const Array& array = arrays_[buffer];
  Wide elements;
  if (!varies(offset) && array.layout.place == Layout::Place::Rows) {
    elements = lanes_.loadRow(array.element, addresses(array, offset, samples)[0]);
  } else if (!varies(offset) && (array.stride == nullptr || lanes_.shape.holdsOneSample())) {
    elements = {ir_.CreateLoad(array.element, addresses(array, offset, samples)[0])};
  } else {
    // Dead lanes read the first element of the first sample.
    const auto orZero = [&](const Wide& value) {
      return varies(value) ? lanes_.select(mask, value, Lanes::zeroLike(value)) : value;
    };
    for (llvm::Value* pointers : addresses(array, orZero(offset), {.ids = orZero(samples.ids)})) {
      const llvm::Align alignment(bytesOf(array.buffer->storage));
      elements.push_back(ir_.CreateMaskedGather(lanes_.partType(array.element), pointers, alignment));
    }
  }
  return loaded(array, std::move(elements));
}

Wide Memory::loaded(const Array& array, Wide elements) const {
  for (llvm::Value*& part : elements) {
    part = fromStorage(ir_, array.buffer->storage, part);
    if (array.buffer->storage == kernel::Storage::Bool && part->getType()->isVectorTy()) part = lanes_.toMask(part);
  }
  return elements;
}

Wide Memory::toStore(const Array& array, Wide values) const {
  for (llvm::Value*& part : values) {
    if (array.buffer->storage == kernel::Storage::Bool && part->getType()->isVectorTy())
      part = lanes_.toCondition(part);
    part = toStorage(ir_, array.buffer->storage, part);
  }
  return values;
}

void Memory::store(int buffer, const Wide& offset, const Wide& value, const Samples& samples, const Wide& mask,
                   bool keepsDeadLanes) {
  const Array& array = arrays_[buffer];
  const bool isScalar = lanes_.shape.holdsOneSample() ? !varies(offset) : array.layout.place == Layout::Place::Scalar;
  Wide elements = toStore(array, lanes_.spreadIf(!isScalar, value));
  const bool isFinal = array.buffer->role == kernel::Buffer::Role::InOut && array.layout.place == Layout::Place::Direct;
  const Wide writers = isFinal ? lanes_.both(mask, frame_.beforeStop(samples.ids)) : mask;
  const Wide pointers = addresses(array, offset, samples);
  if (isScalar) {
    ir_.CreateStore(elements[0], isFinal ? redirectDeadLanes(pointers, writers)[0] : pointers[0]);
  } else if (!varies(pointers)) {
    if (keepsDeadLanes) {
      const Wide old = lanes_.loadRow(array.element, pointers[0]);
      // Or LLVM would make AVX2's masked store of this, which takes a dozen cycles on a Zen.
      for (llvm::Value* part : old) llvm::cast<llvm::LoadInst>(part)->setVolatile(!lanes_.shape.bitMasks);
      elements = lanes_.select(writers, elements, old);
    }
    lanes_.storeRow(elements, pointers[0]);
  } else {
    for (const auto& [part, places] : llvm::zip_equal(elements, redirectDeadLanes(pointers, writers))) {
      ir_.CreateMaskedScatter(part, places, llvm::Align(bytesOf(array.buffer->storage)));
    }
  }
}

}  // namespace cfopt::codegen

// The part of Memory that copies between the caller's buffers and rows of lanes.
#include <llvm/Analysis/VectorUtils.h>

#include "codegen/cpu/memory.h"

namespace cfopt::codegen {
namespace {

constexpr int64_t kRunsPrefetched = 2;

void prefetch(IrBuilder& ir, llvm::Value* place, bool writes) {
  llvm::Value *intoNearestCache = ir.getInt32(3), *isData = ir.getInt32(1);
  ir.CreateIntrinsic(llvm::Intrinsic::prefetch, {ir.getPtrTy()},
                     {place, ir.getInt32(writes ? 1 : 0), intoNearestCache, isData});
}

/// Transposes a square by swapping ever smaller blocks across its diagonal.
void transposeSquare(IrBuilder& ir, std::vector<llvm::Value*>& rows) {
  const int size = static_cast<int>(rows.size());
  for (int block = size / 2; block > 0; block /= 2) {
    std::vector<int> upper, lower;
    for (int i = 0; i < size; ++i) {
      upper.push_back((i & block) == 0 ? i : size + i - block);
      lower.push_back((i & block) == 0 ? i + block : size + i);
    }
    for (int i = 0; i < size; ++i) {
      if ((i & block) != 0) continue;
      llvm::Value *a = rows[i], *b = rows[i + block];
      rows[i] = ir.CreateShuffleVector(a, b, upper);
      rows[i + block] = ir.CreateShuffleVector(a, b, lower);
    }
  }
}

/// Between a few rows of lanes and as many vectors that hold those lanes' samples end to end.
void transposeNarrow(IrBuilder& ir, std::vector<llvm::Value*>& vectors, int lanes, bool toRows) {
  const int count = static_cast<int>(vectors.size());
  if (count == 1) return;
  llvm::Value* all = llvm::concatenateVectors(ir, vectors);
  for (int i = 0; i < count; ++i) {
    std::vector<int> picks;
    for (int lane = 0; lane < lanes; ++lane) {
      const int position = i * lanes + lane;
      picks.push_back(toRows ? lane * count + i : position % count * lanes + position / count);
    }
    vectors[i] = ir.CreateShuffleVector(all, picks);
  }
}

}  // namespace

void Memory::fill(const Samples& samples, const Wide& mask) {
  std::vector<const Array*> filled;
  for (const Array& array : arrays_) {
    if (array.layout.isFilled) filled.push_back(&array);
  }
  copyRows(filled, Direction::In, samples, mask, samples.isRun);
}

void Memory::flush(const Samples& samples, const Wide& mask) {
  std::vector<const Array*> outputs, updated;
  for (const Array& array : arrays_) {
    if (!array.layout.isFlushed) continue;
    const bool isOverwritten = array.buffer->role == kernel::Buffer::Role::Output && !array.layout.isFilled;
    (isOverwritten ? outputs : updated).push_back(&array);
  }
  copyRows(outputs, Direction::Out, samples, mask, samples.isRun);
  if (updated.empty()) return;
  const Wide writers = lanes_.both(mask, frame_.beforeStop(samples.ids));
  llvm::Value* allWrite = ir_.CreateNot(lanes_.any(lanes_.negation(writers)));
  copyRows(updated, Direction::Out, {samples.ids, samples.first, samples.isRun}, writers,
           ir_.CreateAnd(allWrite, samples.isRun));
}

void Memory::forEachLane(const Samples& samples, const Wide& mask,
                         const std::function<void(llvm::Value*, llvm::Value*)>& visit) {
  if (samples.count != nullptr) {
    llvm::Value* bits = ir_.CreateLShr(ir_.getInt64(-1), ir_.CreateSub(ir_.getInt64(64), samples.count));
    return emitForEachBit(ir_, bits, [&](llvm::Value* lane) { visit(lane, ir_.CreateAdd(samples.first, lane)); });
  }
  lanes_.storeRow(samples.ids, idRow_);
  emitForEachBit(ir_, lanes_.bits(mask), [&](llvm::Value* lane) {
    llvm::Value* id = ir_.CreateLoad(ir_.getInt32Ty(), ir_.CreateGEP(ir_.getInt32Ty(), idRow_, lane));
    visit(lane, ir_.CreateZExt(id, ir_.getInt64Ty()));
  });
}

void Memory::copyRows(const std::vector<const Array*>& arrays, Direction direction, const Samples& samples,
                      const Wide& mask, llvm::Value* mayCopyAllLanes) {
  const auto byLanes = [&](const std::vector<const Array*>& some) {
    if (some.empty()) return Bundle();
    for (const Array* array : some) {
      if (direction == Direction::Out) break;
      // Empty lanes would compute on what the stack held, which often reads as slow denormals.
      const int64_t bytes = array->layout.rows * lanes_.shape.lanes() * bytesOf(array->buffer->storage);
      ir_.CreateMemSet(array->scratch, ir_.getInt8(0), bytes, llvm::Align(1));
    }
    forEachLane(samples, mask, [&](llvm::Value* lane, llvm::Value* sample) {
      for (const Array* array : some) copyLane(*array, direction, lane, sample);
    });
    return Bundle();
  };

  std::vector<const Array*> regular, irregular;
  for (const Array* array : arrays) {
    const kernel::Buffer& buffer = *array->buffer;
    const bool fillsVectors = buffer.size >= lanes_.shape.partLanes || buffer.sampleStride == buffer.size;
    (array->layout.sparseRows.empty() && fillsVectors ? regular : irregular).push_back(array);
  }
  byLanes(irregular);
  if (regular.empty()) return;
  const auto byVectors = [&] {
    for (const Array* array : regular) copyRun(*array, direction, samples.first);
    return Bundle();
  };
  emitIfElse(ir_, mayCopyAllLanes, "run", byVectors, [&] { return byLanes(regular); }, Odds::Likely);
}

void Memory::copyLane(const Array& array, Direction direction, llvm::Value* lane, llvm::Value* sample) {
  llvm::Value* start = ir_.CreateGEP(array.element, array.outside, ir_.CreateMul(sample, array.stride));
  const auto copy = [&](llvm::Value* offset, llvm::Value* row) {
    llvm::Value* from = ir_.CreateGEP(array.element, start, offset);
    llvm::Value* to = ir_.CreateGEP(array.element, rowAddress(array, row), lane);
    if (direction == Direction::Out) std::swap(from, to);
    ir_.CreateStore(ir_.CreateLoad(array.element, from), to);
  };
  if (array.layout.sparseRows.empty()) {
    return emitFor(ir_, array.layout.rows, "element", [&](llvm::Value* offset) { copy(offset, offset); });
  }
  for (const auto& [offset, row] : array.layout.sparseRows) {
    if (direction == Direction::In || array.layout.sparseStores.contains(offset))
      copy(ir_.getInt64(offset), ir_.getInt64(row));
  }
}

void Memory::copyRun(const Array& array, Direction direction, llvm::Value* first) {
  const int lanes = lanes_.shape.partLanes;
  const int64_t size = array.layout.rows;
  const bool isNarrow = size < lanes;
  // Copies the rows from `offset` on, as many as a vector has lanes, for one part.
  const auto copyBlock = [&](llvm::Value* firstLane, llvm::Value* offset) {
    llvm::Value* start = ir_.CreateAdd(ir_.CreateMul(ir_.CreateAdd(first, firstLane), array.stride), offset);
    std::vector<llvm::Value*> from, to, vectors;
    for (int64_t i = 0; i < std::min<int64_t>(size, lanes); ++i) {
      llvm::Value* step = ir_.CreateMul(isNarrow ? ir_.getInt64(lanes) : array.stride, ir_.getInt64(i));
      from.push_back(ir_.CreateGEP(array.element, ir_.CreateGEP(array.element, array.outside, start), step));
      to.push_back(ir_.CreateGEP(array.element, rowAddress(array, ir_.CreateAdd(offset, ir_.getInt64(i))), firstLane));
    }
    llvm::Value* ahead = ir_.CreateMul(array.stride, ir_.getInt64(kRunsPrefetched * lanes_.shape.lanes()));
    for (llvm::Value* place : from)
      prefetch(ir_, ir_.CreateGEP(array.element, place, ahead), direction == Direction::Out);
    if (direction == Direction::Out) std::swap(from, to);
    vectors.reserve(from.size());
    for (llvm::Value* place : from)
      vectors.push_back(ir_.CreateAlignedLoad(lanes_.partType(array.element), place, llvm::Align(1)));
    if (isNarrow) {
      transposeNarrow(ir_, vectors, lanes, direction == Direction::In);
    } else {
      transposeSquare(ir_, vectors);
    }
    for (const auto& [vector, place] : llvm::zip_equal(vectors, to))
      ir_.CreateAlignedStore(vector, place, llvm::Align(1));
  };
  const int64_t blocks = (size + lanes - 1) / lanes;
  emitFor(ir_, blocks * lanes_.shape.parts, "transpose", [&](llvm::Value* step) {
    llvm::Value* part = ir_.CreateUDiv(step, ir_.getInt64(blocks));
    llvm::Value* offset = ir_.CreateMul(ir_.CreateURem(step, ir_.getInt64(blocks)), ir_.getInt64(lanes));
    // The last block overlaps the one before.
    llvm::Value* last = ir_.getInt64(std::max<int64_t>(size - lanes, 0));
    copyBlock(ir_.CreateMul(part, ir_.getInt64(lanes)),
              ir_.CreateSelect(ir_.CreateICmpULT(offset, last), offset, last));
  });
}

}  // namespace cfopt::codegen

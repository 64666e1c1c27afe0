#include "codegen/cpu/queue.h"

#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/IntrinsicsX86.h>
#include <llvm/IR/Module.h>

namespace cfopt::codegen {
namespace {

/// For each mask of a 256-bit vector, the eight 32-bit words that bring its lanes to the front.
llvm::Value* permutationTable(llvm::Module& module, int lanes) {
  constexpr const char* kName = "cfopt.permutations";
  if (llvm::GlobalVariable* table = module.getNamedGlobal(kName)) return table;
  const int wordsInLane = 8 / lanes;
  std::vector<uint8_t> words;
  for (int mask = 0; mask < 1 << lanes; ++mask) {
    for (int word = 0; word < 8; ++word) {
      if ((mask >> (word / wordsInLane) & 1) != 0) words.push_back(word);
    }
    words.resize(size_t{8} * (mask + 1));
  }
  llvm::Constant* contents = llvm::ConstantDataArray::get(module.getContext(), words);
  return new llvm::GlobalVariable(module, contents->getType(), true, llvm::GlobalValue::PrivateLinkage, contents,
                                  kName);
}

}  // namespace

SurvivorQueue::SurvivorQueue(Lanes& lanes, Frame& frame, Memory& memory, const Bundle& model, std::vector<int> buffers)
    : lanes_(lanes),
      ir_(lanes.ir),
      memory_(memory),
      buffers_(std::move(buffers)),
      permutesByTable_(lanes.shape.hasAvx2 && lanes.shape.partLanes * lanes.shape.laneBits == 256),
      piece_(ir_.getIntNTy(lanes.shape.laneBits)),
      capacity_(int64_t{2} * lanes.shape.lanes()) {
  for (const Wide& value : model) {
    elements_.push_back(value[0]->getType()->getScalarType());
    valueRows_ += piecesOf(elements_.back());
  }
  int64_t rows = valueRows_;
  for (const int buffer : buffers_) rows += memory.layoutOf(buffer).rows * piecesOf(memory.elementOf(buffer));
  entries_ = frame.allocate(rows * capacity_, lanes.shape.laneBits / 8, "queue");
}

int SurvivorQueue::piecesOf(llvm::Type* element) const {
  return element->getScalarSizeInBits() > piece_->getScalarSizeInBits() ? 2 : 1;
}

llvm::SmallVector<llvm::Value*, 2> SurvivorQueue::split(llvm::Value* part) const {
  const int lanes = lanes_.shape.partLanes;
  if (piecesOf(part->getType()) == 1) {
    llvm::Value* bits = ir_.CreateBitCast(part, lanes_.partType(ir_.getIntNTy(part->getType()->getScalarSizeInBits())));
    return {ir_.CreateZExt(bits, lanes_.partType(piece_))};
  }
  llvm::Value* halves = ir_.CreateBitCast(part, llvm::FixedVectorType::get(piece_, 2 * lanes));
  return {ir_.CreateShuffleVector(halves, llvm::createStrideMask(0, 2, lanes)),
          ir_.CreateShuffleVector(halves, llvm::createStrideMask(1, 2, lanes))};
}

llvm::Value* SurvivorQueue::join(llvm::ArrayRef<llvm::Value*> pieces, llvm::Type* element) const {
  llvm::Value* bits =
      pieces.size() == 1
          ? ir_.CreateTrunc(pieces[0], lanes_.partType(ir_.getIntNTy(element->getScalarSizeInBits())))
          : ir_.CreateShuffleVector(pieces[0], pieces[1], llvm::createInterleaveMask(lanes_.shape.partLanes, 2));
  return ir_.CreateBitCast(bits, lanes_.partType(element));
}

std::function<llvm::Value*(llvm::Value*)> SurvivorQueue::packerFor(llvm::Value* maskPart) {
  if (!permutesByTable_) {
    return [this, maskPart](llvm::Value* piece) {
      return ir_.CreateIntrinsic(llvm::Intrinsic::experimental_vector_compress, {piece->getType()},
                                 {piece, lanes_.toCondition(maskPart), llvm::PoisonValue::get(piece->getType())});
    };
  }
  auto *bytes = llvm::FixedVectorType::get(ir_.getInt8Ty(), 8),
       *words = llvm::FixedVectorType::get(ir_.getInt32Ty(), 8);
  llvm::Value* table = permutationTable(*ir_.GetInsertBlock()->getModule(), lanes_.shape.partLanes);
  llvm::Value* entry = ir_.CreateGEP(bytes, table, lanes_.partBits(maskPart));
  llvm::Value* order = ir_.CreateZExt(ir_.CreateAlignedLoad(bytes, entry, llvm::Align(1)), words);
  return [this, order](llvm::Value* piece) {
    return ir_.CreateIntrinsic(llvm::Intrinsic::x86_avx2_permd, {ir_.CreateBitCast(piece, order->getType()), order});
  };
}

llvm::Value* SurvivorQueue::slot(llvm::Value* row, llvm::Value* position) const {
  return ir_.CreateGEP(llvm::ArrayType::get(piece_, capacity_), ir_.CreateGEP(piece_, entries_, position), row);
}

void SurvivorQueue::forEachBufferRow(const std::function<void(llvm::Value*, llvm::Type*, llvm::Value*)>& visit) {
  int64_t firstRow = valueRows_;
  for (const int buffer : buffers_) {
    llvm::Type* element = memory_.elementOf(buffer);
    emitFor(ir_, memory_.layoutOf(buffer).rows, "row", [&](llvm::Value* row) {
      llvm::Value* queueRow =
          ir_.CreateAdd(ir_.CreateMul(row, ir_.getInt64(piecesOf(element))), ir_.getInt64(firstRow));
      visit(memory_.rowAddress(buffer, row), element, queueRow);
    });
    firstRow += memory_.layoutOf(buffer).rows * piecesOf(element);
  }
}

void SurvivorQueue::push(llvm::Value* position, const Bundle& values, const Wide& mask) {
  std::vector<std::function<llvm::Value*(llvm::Value*)>> packers;
  Wide positions;
  for (llvm::Value* part : mask) {
    packers.push_back(packerFor(part));
    positions.push_back(position);
    position = ir_.CreateAdd(position, ir_.CreateUnaryIntrinsic(llvm::Intrinsic::ctpop, lanes_.partBits(part)));
  }
  // Each part writes a whole vector, and the next one overwrites what it did not need.
  const auto write = [&](const Wide& value, llvm::Value* row) {
    for (size_t part = 0; part < value.size(); ++part) {
      for (const auto& [index, piece] : llvm::enumerate(split(value[part]))) {
        llvm::Value* place = slot(ir_.CreateAdd(row, ir_.getInt64(index)), positions[part]);
        ir_.CreateAlignedStore(packers[part](piece), place, llvm::Align(1));
      }
    }
  };
  int64_t row = 0;
  for (const Wide& value : values) {
    write(value, ir_.getInt64(row));
    row += piecesOf(value[0]->getType());
  }
  forEachBufferRow([&](llvm::Value* address, llvm::Type* element, llvm::Value* queueRow) {
    write(lanes_.loadRow(element, address), queueRow);
  });
}

Bundle SurvivorQueue::pop(llvm::Value* position) {
  const auto read = [&](llvm::Type* element, llvm::Value* row) {
    Bundle pieces;
    for (int index = 0; index < piecesOf(element); ++index) {
      pieces.push_back(lanes_.loadRow(piece_, slot(ir_.CreateAdd(row, ir_.getInt64(index)), position)));
    }
    return lanes_.eachPart([&](int part) {
      return pieces.size() == 1 ? join(pieces[0][part], element) : join({pieces[0][part], pieces[1][part]}, element);
    });
  };
  forEachBufferRow([&](llvm::Value* address, llvm::Type* element, llvm::Value* queueRow) {
    lanes_.storeRow(read(element, queueRow), address);
  });
  Bundle values;
  int64_t row = 0;
  for (llvm::Type* element : elements_) {
    values.push_back(read(element, ir_.getInt64(row)));
    row += piecesOf(element);
  }
  return values;
}

}  // namespace cfopt::codegen

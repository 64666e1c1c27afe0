#include "codegen/cuda/buffers.h"

#include "codegen/cuda/parameters.h"
#include "codegen/cuda/placement.h"

namespace cfopt::codegen {
namespace {

using Role = kernel::Buffer::Role;
using Space = DevicePlan::Space;

/// The loads that a thread starts before it waits for the first.
constexpr int64_t kLoadsInFlight = 8;

/// Calls `visit` with the first i64 and the length of each run of those below `count`. The last may be shorter.
void emitForRuns(IrBuilder& ir, int64_t count, int64_t length,
                 const std::function<void(llvm::Value*, int64_t)>& visit) {
  emitFor(ir, count / length, "runs", [&](llvm::Value* run) { visit(ir.CreateMul(run, ir.getInt64(length)), length); });
  if (count % length != 0) visit(ir.getInt64(count / length * length), count % length);
}

llvm::Value* emitUnchangingLoad(IrBuilder& ir, llvm::Type* type, llvm::Value* address) {
  llvm::LoadInst* load = ir.CreateLoad(type, address);
  load->setMetadata(llvm::LLVMContext::MD_invariant_load, llvm::MDNode::get(ir.getContext(), {}));  // ld.global.nc
  return load;
}

}  // namespace

DeviceBuffers::DeviceBuffers(IrBuilder& ir, const DevicePlan& plan, BlockEmitter& block)
    : ir_(ir),
      block_(block),
      function_(*ir.GetInsertBlock()->getParent()),
      hasTable_(callersBuffers(plan.kernel).size() > kMostBuffersInParameters) {
  std::set<int> strided;
  if (plan.spreading) {
    for (const auto& [loop, spread] : plan.spreading->loops)
      strided.insert(spread.stridedBuffers.begin(), spread.stridedBuffers.end());
  }
  unsigned position = 0;
  int64_t scratchUsed = 0;
  const auto takeScratch = [&](int64_t bytesForThread) {
    llvm::Value* before = ir.getInt64(std::exchange(scratchUsed, scratchUsed + bytesForThread));
    return ir.CreatePtrAdd(function_.getArg(kScratch), ir.CreateMul(block.threadsInGrid(), before));
  };
  for (const auto& [buffer, space] : llvm::zip_equal(plan.kernel.buffers, plan.spaces)) {
    Array array{buffer, space, elementType(ir.getContext(), buffer.storage), position};
    position += buffer.role != Role::Private ? 1 : 0;
    if (space == Space::Thread) {
      array.start = emitLocal(ir, llvm::ArrayType::get(array.element, buffer.size), "buffer");
    } else if (space == Space::ThreadScratch) {
      array.start = ir.CreateGEP(array.element, takeScratch(alignedBytesOf(buffer)), block.threadInGrid());
    } else if (space == Space::Block) {
      array.hasGaps = strided.contains(static_cast<int>(arrays_.size()));
      array.start = block.array(array.element, buffer.size + (array.hasGaps ? buffer.size / kBanks : 0));
    } else if (space == Space::BlockScratch) {
      const auto share = static_cast<int64_t>(llvm::divideCeil(alignedBytesOf(buffer), block.threads()));
      llvm::Value* region = takeScratch(share);
      array.start = ir.CreatePtrAdd(region, ir.CreateMul(block.block(), ir.getInt64(share * block.threads())));
    } else if (space == Space::Rows) {
      array.start = block.array(array.element, pitchOfRow(buffer) * block.threads());
    }
    arrays_.push_back(array);
  }
}

llvm::Value* DeviceBuffers::parameter(const Array& array, bool isStride) {
  const unsigned word = 2 * array.position + (isStride ? 1 : 0);
  if (!hasTable_) return function_.getArg(kFirstBuffer + word);
  llvm::Type* type = isStride ? static_cast<llvm::Type*>(ir_.getInt64Ty()) : ir_.getPtrTy(kGlobalSpace);
  return emitUnchangingLoad(ir_, type, ir_.CreateConstGEP1_32(type, function_.getArg(kFirstBuffer), word));
}

llvm::Value* DeviceBuffers::callersAddress(const Array& array, llvm::Value* sample, llvm::Value* offset) {
  const kernel::Buffer& buffer = array.buffer;
  llvm::Value* start = parameter(array, false);
  if (buffer.role != Role::Shared && buffer.role != Role::Sum) {
    llvm::Value* stride = buffer.sampleStride ? ir_.getInt64(*buffer.sampleStride) : parameter(array, true);
    start = ir_.CreateGEP(array.element, start, ir_.CreateMul(sample, stride));
  }
  return ir_.CreateGEP(array.element, start, offset);
}

llvm::Value* DeviceBuffers::address(const Array& array, llvm::Value* sample, llvm::Value* offset) {
  if (array.space == Space::Caller) return callersAddress(array, sample, offset);
  llvm::Value* start = array.start;
  if (array.space == Space::ThreadScratch)
    offset = ir_.CreateMul(ir_.CreateSExt(offset, ir_.getInt64Ty()), block_.threadsInGrid());
  if (array.space == Space::Rows)
    start = ir_.CreateGEP(array.element, start, ir_.CreateMul(block_.thread(), ir_.getInt32(pitchOfRow(array.buffer))));
  if (array.hasGaps) offset = ir_.CreateAdd(offset, ir_.CreateLShr(offset, llvm::Log2_64(kBanks)));
  return ir_.CreateGEP(array.element, start, offset);
}

llvm::Value* DeviceBuffers::loadFromCaller(const Array& array, llvm::Value* sample, llvm::Value* offset) {
  llvm::Value* place = callersAddress(array, sample, offset);
  const bool mayChange = array.buffer.role == Role::InOut || array.buffer.role == Role::Output;
  return mayChange ? ir_.CreateLoad(array.element, place) : emitUnchangingLoad(ir_, array.element, place);
}

llvm::Value* DeviceBuffers::load(int buffer, llvm::Value* sample, llvm::Value* offset) {
  const Array& array = arrays_[buffer];
  llvm::Value* element = nullptr;
  if (array.space == Space::Parameter) {
    llvm::Type* bits = ir_.getIntNTy(array.element->getScalarSizeInBits());
    element = ir_.CreateBitCast(ir_.CreateTrunc(parameter(array, true), bits), array.element);
  } else {
    element = array.space == Space::Caller ? loadFromCaller(array, sample, offset)
                                           : ir_.CreateLoad(array.element, address(array, sample, offset));
  }
  return fromStorage(ir_, array.buffer.storage, element);
}

void DeviceBuffers::addAtomically(llvm::Value* place, llvm::Value* term) {
  ir_.CreateAtomicRMW(llvm::AtomicRMWInst::FAdd, place, term, llvm::MaybeAlign(), llvm::AtomicOrdering::Monotonic);
}

void DeviceBuffers::store(int buffer, llvm::Value* sample, llvm::Value* offset, llvm::Value* value, bool isCrowded) {
  const Array& array = arrays_[buffer];
  llvm::Value* place = address(array, sample, offset);
  if (array.buffer.role == Role::Sum) {
    if (array.space == Space::Caller || (isCrowded && !DevicePlan::belongsToThread(array.space)))
      return addAtomically(place, value);
    value = ir_.CreateFAdd(ir_.CreateLoad(array.element, place), value);
  }
  ir_.CreateStore(toStorage(ir_, array.buffer.storage, value), place);
}

void DeviceBuffers::prepare() {
  for (const Array& array : arrays_) {
    const bool isSum = array.buffer.role == Role::Sum;
    if (array.start == nullptr || (!isSum && array.buffer.role != Role::Shared)) continue;
    const auto fill = [&](llvm::Value* offset) {
      llvm::Value* first = isSum ? llvm::Constant::getNullValue(array.element) : loadFromCaller(array, nullptr, offset);
      ir_.CreateStore(first, address(array, nullptr, offset));
    };
    DevicePlan::belongsToThread(array.space) ? emitFor(ir_, array.buffer.size, "clear", fill)
                                             : block_.deal(array.buffer.size, fill);
  }
}

// The rows of a block are as many steps as one has elements. In each, neighbouring threads take neighbouring elements.
void DeviceBuffers::moveElements(const Array& array, llvm::Value* samples, bool isLeaving, llvm::Value* first,
                                 int64_t count) {
  std::vector<std::function<void()>> stores;
  for (int64_t step = 0; step < count; ++step) {
    llvm::Value* number = ir_.CreateNUWAdd(first, ir_.getInt32(step * block_.threads()));
    llvm::Value* row = ir_.CreateUDiv(number, ir_.getInt32(array.buffer.size));
    llvm::Value* offset = ir_.CreateURem(number, ir_.getInt32(array.buffer.size));
    llvm::Value* sample = ir_.CreateLoad(ir_.getInt64Ty(), ir_.CreateGEP(ir_.getInt64Ty(), samples, row));
    llvm::Value* inRows = ir_.CreateAdd(ir_.CreateMul(row, ir_.getInt32(pitchOfRow(array.buffer))), offset);
    llvm::Value *place = ir_.CreateGEP(array.element, array.start, inRows), *moves = ir_.CreateIsNotNeg(sample);
    if (isLeaving) {
      emitIf(ir_, moves, "out", [&] {
        llvm::Value* element = ir_.CreateLoad(array.element, place);
        ir_.CreateStore(element, callersAddress(array, sample, offset));
      });
      continue;
    }
    llvm::Value* element = emitIfElse(
        ir_, moves, "in", [&] { return Bundle{{loadFromCaller(array, sample, offset)}}; },
        [&] { return Bundle{{llvm::Constant::getNullValue(array.element)}}; })[0][0];
    stores.emplace_back([=, this] { emitIf(ir_, moves, "keep", [&] { ir_.CreateStore(element, place); }); });
  }
  for (const auto& store : stores) store();
}

void DeviceBuffers::moveRows(llvm::Value* samples, llvm::Value* thread, bool isLeaving) {
  for (const Array& array : arrays_) {
    if (array.space != Space::Rows || array.buffer.role == (isLeaving ? Role::Input : Role::Output)) continue;
    emitForRuns(ir_, array.buffer.size, kLoadsInFlight, [&](llvm::Value* step, int64_t count) {
      llvm::Value* first = ir_.CreateMul(ir_.CreateTrunc(step, ir_.getInt32Ty()), ir_.getInt32(block_.threads()));
      moveElements(array, samples, isLeaving, ir_.CreateAdd(first, thread), count);
    });
  }
}

void DeviceBuffers::handInThreadSums(const Array& array, llvm::Value* first, int64_t count) {
  std::vector<llvm::Value*> offsets;
  std::vector<BlockEmitter::Term> terms;
  for (int64_t i = 0; i < count; ++i) {
    llvm::Value* offset = offsets.emplace_back(ir_.CreateAdd(first, ir_.getInt64(i)));
    terms.push_back({kernel::Op::Add, loadedType(array.buffer.storage),
                     ir_.CreateLoad(array.element, address(array, nullptr, offset))});
  }
  const std::vector<llvm::Value*> totals = block_.reduce(terms);
  block_.inFirstThread([&] {
    for (const auto& [offset, total] : llvm::zip_equal(offsets, totals))
      addAtomically(callersAddress(array, nullptr, offset), total);
  });
}

void DeviceBuffers::handInSums() {
  block_.barrier();
  for (const Array& array : arrays_) {
    if (array.buffer.role != Role::Sum || array.space == Space::Caller) continue;
    if (DevicePlan::belongsToThread(array.space)) {
      emitForRuns(ir_, array.buffer.size, BlockEmitter::kMostTermsAtOnce,
                  [&](llvm::Value* first, int64_t count) { handInThreadSums(array, first, count); });
      continue;
    }
    block_.deal(array.buffer.size, [&](llvm::Value* offset) {
      llvm::Value* part = ir_.CreateLoad(array.element, address(array, nullptr, offset));
      emitIf(ir_, ir_.CreateFCmpUNE(part, llvm::Constant::getNullValue(array.element)), "used",
             [&] { addAtomically(callersAddress(array, nullptr, offset), part); });
    });
  }
}

}  // namespace cfopt::codegen

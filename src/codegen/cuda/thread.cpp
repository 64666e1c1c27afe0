#include "codegen/cuda/thread.h"

#include <llvm/IR/Module.h>

#include "kernel/rewriter.h"

namespace cfopt::codegen {
namespace {

constexpr int64_t kTripsBetweenLooks = 1024;

}  // namespace

using kernel::Instruction;
using kernel::Op;

ThreadEmitter::ThreadEmitter(IrBuilder& ir, const DevicePlan& plan, llvm::Value* thread, llvm::Value* threads)
    : ir_(ir),
      plan_(plan),
      kernel_(plan.kernel),
      facts_(kernel_),
      function_(*ir.GetInsertBlock()->getParent()),
      threads_(threads),
      values_(kernel_.types.size()) {
  unsigned parameter = kFirstBuffer;
  uint64_t scratchOffset = 0;
  for (const auto& [buffer, space] : llvm::zip_equal(kernel_.buffers, plan.spaces)) {
    Array array{elementType(ir.getContext(), buffer.storage)};
    if (buffer.role != kernel::Buffer::Role::Private) {
      array.start = array.outside = function_.getArg(parameter++);
      array.sampleStride = function_.getArg(parameter++);
      if (buffer.sampleStride) array.sampleStride = ir.getInt64(*buffer.sampleStride);
      if (buffer.role == kernel::Buffer::Role::Shared) array.sampleStride = nullptr;
    }
    if (space == DevicePlan::Space::Block) array.start = blockArray(array.element, buffer.size);
    if (space == DevicePlan::Space::Thread)
      array.start = emitLocal(ir, llvm::ArrayType::get(array.element, buffer.size), "buffer");
    if (space == DevicePlan::Space::Scratch) {
      llvm::Value* region =
          ir.CreatePtrAdd(function_.getArg(kScratch), ir.CreateMul(threads, ir.getInt64(scratchOffset)));
      array.start = ir.CreateGEP(array.element, region, thread);
      scratchOffset += llvm::alignTo(buffer.size * bytesOf(buffer.storage), 16);
    }
    arrays_.push_back(array);
  }
}

llvm::Value* ThreadEmitter::blockArray(llvm::Type* element, int64_t size) {
  auto* type = llvm::ArrayType::get(element, std::max<int64_t>(size, 1));
  return new llvm::GlobalVariable(*function_.getParent(), type, false, llvm::GlobalValue::InternalLinkage,
                                  llvm::UndefValue::get(type), "shared", nullptr, llvm::GlobalValue::NotThreadLocal,
                                  kBlockSpace);
}

void ThreadEmitter::copyTables(llvm::Value* threadInBlock) {
  for (size_t number = 0; number < arrays_.size(); ++number) {
    const Array& array = arrays_[number];
    if (array.outside == nullptr || array.outside == array.start) continue;
    llvm::Value* size = ir_.getInt64(kernel_.buffers[number].size);
    emitIf(ir_, ir_.CreateICmpSLT(threadInBlock, size), "table", [&] {
      emitDoWhile(ir_, "copy", {{threadInBlock}}, [&](Bundle& state) {
        llvm::Value*& offset = state[0][0];
        llvm::Value* element = ir_.CreateLoad(array.element, ir_.CreateGEP(array.element, array.outside, offset));
        ir_.CreateStore(element, ir_.CreateGEP(array.element, array.start, offset));
        offset = ir_.CreateAdd(offset, ir_.getInt64(kThreadsInBlock));
        return ir_.CreateICmpSLT(offset, size);
      });
    });
  }
}

llvm::Value* ThreadEmitter::counter(DeviceCounter which) {
  return ir_.CreateConstGEP1_32(ir_.getInt64Ty(), function_.getArg(kCounters), which);
}

void ThreadEmitter::returnIf(llvm::Value* condition, const std::function<void()>& beforehand) {
  auto* leave = llvm::BasicBlock::Create(ir_.getContext(), "leave", &function_);
  auto* stay = llvm::BasicBlock::Create(ir_.getContext(), "stay", &function_);
  ir_.CreateCondBr(condition, leave, stay);
  ir_.SetInsertPoint(leave);
  beforehand();
  ir_.CreateRetVoid();
  ir_.SetInsertPoint(stay);
}

llvm::Value* ThreadEmitter::valueOf(kernel::Value value) {
  const auto place = inMemory_.find(value);
  if (place == inMemory_.end()) return values_[value];
  // Volatile, or LLVM would hoist all of them out of the loops, and ptxas would spill.
  return ir_.CreateLoad(scalarType(ir_.getContext(), kernel_.types[value]), place->second, /*isVolatile=*/true);
}

Bundle ThreadEmitter::valuesOf(std::span<const kernel::Value> values) {
  Bundle bundle;
  for (const kernel::Value value : values) bundle.push_back({valueOf(value)});
  return bundle;
}

void ThreadEmitter::bindAll(std::span<const kernel::Value> values, std::span<const Wide> replacements) {
  for (const auto& [value, replacement] : llvm::zip_equal(values, replacements)) bind(value, replacement[0]);
}

Bundle ThreadEmitter::emitBlock(const kernel::Block& block) {
  for (const Instruction& instruction : block.instructions) emit(instruction);
  return valuesOf(block.yields);
}

void ThreadEmitter::emit(const Instruction& instruction) {
  if (isPure(instruction.op)) return bind(instruction.results[0], emitPure(instruction));
  if (isAccess(instruction)) return emitAccess(instruction);
  if (instruction.op == Op::Loop)
    return bindResults(instruction, emitTrips(instruction, startLoop(instruction), std::nullopt));
  if (instruction.op == Op::Highest) return bind(instruction.results[0], valueOf(instruction.operands[0]));
  llvm::Value* condition = valueOf(instruction.operands[0]);
  if (instruction.op == Op::If) {
    const auto side = [&](int which) { return emitBlock(instruction.blocks[which]); };
    return bindAll(instruction.results,
                   emitIfElse(ir_, condition, "then", [&] { return side(0); }, [&] { return side(1); }));
  }
  // The samples that this thread would go on to are all higher, so they no longer matter.
  returnIf(ir_.CreateNot(condition), [&] {
    ir_.CreateAtomicRMW(llvm::AtomicRMWInst::UMin, counter(kLowestFailure), sample_, llvm::Align(8),
                        llvm::AtomicOrdering::Monotonic);
  });
}

llvm::Value* ThreadEmitter::emitPure(const Instruction& instruction) {
  const kernel::Type type = kernel_.types[instruction.results[0]];
  if (instruction.op == Op::Constant) return emitConstant(ir_.getContext(), type, instruction.immediate);
  std::vector<llvm::Value*> operands;
  operands.reserve(instruction.operands.size());
  for (const kernel::Value operand : instruction.operands) operands.push_back(valueOf(operand));
  if (!needsLibrary(instruction.op, type))
    return emitArithmetic(ir_, instruction.op, operands, type, instruction.immediate);
  llvm::Type* real = operands[0]->getType();
  auto* signature = llvm::FunctionType::get(real, std::vector(operands.size(), real), false);
  return ir_.CreateCall(
      function_.getParent()->getOrInsertFunction("__nv_" + libraryName(instruction.op, type), signature), operands);
}

void ThreadEmitter::emitAccess(const Instruction& access) {
  const kernel::Buffer& buffer = kernel_.buffers[bufferOf(access)];
  const Array& array = arrays_[bufferOf(access)];
  const DevicePlan::Space space = plan_.spaces[bufferOf(access)];
  llvm::Value *start = array.start, *offset = ir_.CreateSExt(valueOf(access.operands[0]), ir_.getInt64Ty());
  if (space == DevicePlan::Space::Scratch) offset = ir_.CreateMul(offset, threads_);
  const bool adds = buffer.role == kernel::Buffer::Role::Sum;
  if (array.sampleStride != nullptr) {
    llvm::Value* part = adds ? ir_.CreateAnd(sample_, kCudaCopiesOfSums - 1) : sample_;
    start = ir_.CreateGEP(array.element, start, ir_.CreateMul(part, array.sampleStride));
  }
  llvm::Value* address = ir_.CreateGEP(array.element, start, offset);
  if (adds) {
    ir_.CreateAtomicRMW(llvm::AtomicRMWInst::FAdd, address, valueOf(access.operands[1]),
                        llvm::Align(bytesOf(buffer.storage)), llvm::AtomicOrdering::Monotonic);
    return;
  }
  if (access.op == Op::Store) {
    ir_.CreateStore(toStorage(ir_, buffer.storage, valueOf(access.operands[1])), address);
    return;
  }
  llvm::LoadInst* element = ir_.CreateLoad(array.element, address);
  if (space == DevicePlan::Space::Global && buffer.role != kernel::Buffer::Role::InOut) {
    element->setMetadata(llvm::LLVMContext::MD_invariant_load,
                         llvm::MDNode::get(ir_.getContext(), {}));  // ld.global.nc
  }
  bind(access.results[0], fromStorage(ir_, buffer.storage, element));
}

Bundle ThreadEmitter::startLoop(const Instruction& loop) {
  Bundle state = valuesOf(loop.operands);
  state[0][0] = ir_.CreateAnd(ir_.CreateICmpSGT(state[0][0], ir_.getInt64(0)), state[1][0]);
  state[1][0] = ir_.getIntN(facts_.ranges.of(loop.operands[0]).fitsI32() ? 32 : 64, 0);
  return state;
}

Bundle ThreadEmitter::emitTrips(const Instruction& loop, const Bundle& state, std::optional<int64_t> limit) {
  const kernel::Block& body = loop.blocks[0];
  const auto isOpen = [&](const Instruction& inner) {
    return inner.op == Op::Loop && facts_.ranges.mostTrips(inner) > kTripsBetweenLooks;
  };
  const auto trip = [&](Bundle& next) {
    llvm::Value *index = next[1][0], *count = ir_.CreateAdd(next.back()[0], ir_.getInt32(1));
    bind(body.parameters[0], ir_.CreateZExt(index, ir_.getInt64Ty()));
    bindAll(kernel::after(1, body.parameters), std::span(next).subspan(2, loop.results.size()));
    if (plan_.checks && sample_ != nullptr && isOpen(loop)) leaveIfAbandoned(index);
    const Bundle yields = emitBlock(body);
    std::copy(yields.begin() + 1, yields.end(), next.begin() + 2);
    next.back()[0] = count;
    next[1][0] = index = ir_.CreateNUWAdd(index, llvm::ConstantInt::get(index->getType(), 1));
    llvm::Value* again = yields[0][0];
    if (facts_.definitions.integerOf(loop.operands[0]) != kernel::kUnboundedTrips) {
      again =
          ir_.CreateAnd(again, ir_.CreateICmpSLT(index, ir_.CreateTrunc(valueOf(loop.operands[0]), index->getType())));
    }
    next[0][0] = again;
    return limit ? ir_.CreateAnd(again, ir_.CreateICmpSLT(count, ir_.getInt32(*limit))) : again;
  };
  const auto run = [&] {
    Bundle counted = state;
    counted.push_back({ir_.getInt32(0)});
    counted = emitDoWhile(ir_, "trip", counted, trip);
    counted.pop_back();
    return counted;
  };
  return emitIfElse(ir_, state[0][0], "enter", run, [&] { return state; });
}

void ThreadEmitter::bindResults(const Instruction& loop, const Bundle& state) {
  bindAll(loop.results, std::span(state).subspan(2));
}

// A sample after one that failed would never have run, so it must not keep the launch from ending.
void ThreadEmitter::leaveIfAbandoned(llvm::Value* index) {
  llvm::Value* isDue = ir_.CreateIsNull(ir_.CreateAnd(ir_.CreateNot(index), kTripsBetweenLooks - 1));
  const auto look = [&] {
    returnIf(
        ir_.CreateICmpUGT(sample_, ir_.CreateLoad(ir_.getInt64Ty(), counter(kLowestFailure), /*isVolatile=*/true)));
  };
  emitIf(ir_, isDue, "look", look, Odds::Rare);
}

}  // namespace cfopt::codegen

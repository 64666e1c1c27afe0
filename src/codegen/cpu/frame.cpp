#include "codegen/cpu/frame.h"

#include <llvm/ADT/SmallVectorExtras.h>
#include <llvm/IR/Module.h>

#include "cfopt/error.h"
#include "codegen/cpu/control.h"

namespace cfopt::codegen {
namespace {

constexpr int64_t kMostStackBytes = 64 << 10;
constexpr int64_t kLeastLentBytes = 4 << 20;  // malloc would map so much anew for each launch.
constexpr int64_t kMostHeapBytes = int64_t{1} << 46;
constexpr int64_t kScratchAlignment = 64;

}  // namespace

llvm::FunctionCallee declareMalloc(llvm::Module& module) {
  IrBuilder ir(module.getContext());
  return module.getOrInsertFunction("malloc", ir.getPtrTy(), ir.getInt64Ty());
}

llvm::FunctionCallee declareFree(llvm::Module& module) {
  IrBuilder ir(module.getContext());
  return module.getOrInsertFunction("free", ir.getVoidTy(), ir.getPtrTy());
}

Frame::Frame(Lanes& lanes)
    : lanes_(lanes),
      ir_(lanes.ir),
      entry_(*ir_.GetInsertBlock()->getParent()),
      fuel_(emitLocal(ir_, ir_.getInt64Ty(), "fuel")),
      start_(llvm::BasicBlock::Create(ir_.getContext(), "start", &entry_)) {
  ir_.SetInsertPoint(start_);
  heap_ = ir_.CreatePHI(ir_.getPtrTy(), 1, "heap");
  ir_.CreateStore(ir_.getInt64(kPollPeriod), fuel_);
}

// Only now is it known whether the entry block must allocate.
void Frame::finish() {
  llvm::Module& module = *entry_.getParent();
  llvm::ReturnInst* end = ir_.CreateRetVoid();
  ir_.SetInsertPoint(&entry_.getEntryBlock());
  if (heapBytes_ == 0) {
    heap_->addIncoming(llvm::PoisonValue::get(ir_.getPtrTy()), ir_.GetInsertBlock());
    ir_.CreateBr(start_);
    return;
  }
  // Unlike aligned_alloc, malloc gives the next launch the same block, whose pages are mapped and cached.
  llvm::FunctionCallee allocate = declareMalloc(module), release = declareFree(module);
  if (heapBytes_ >= kLeastLentBytes) {
    allocate = {allocate.getFunctionType(), ir_.CreateLoad(ir_.getPtrTy(), control(offsetof(Control, allocate)))};
    release = {release.getFunctionType(), ir_.CreateLoad(ir_.getPtrTy(), control(offsetof(Control, release)))};
  }
  llvm::Value* memory = ir_.CreateCall(allocate, ir_.getInt64(heapBytes_ + kScratchAlignment));
  IrBuilder(end).CreateCall(release, memory);
  llvm::Value* gap = ir_.CreateAnd(ir_.CreateNeg(ir_.CreatePtrToInt(memory, ir_.getInt64Ty())), kScratchAlignment - 1);
  heap_->addIncoming(ir_.CreatePtrAdd(memory, gap), ir_.GetInsertBlock());
  llvm::BasicBlock* failed = llvm::BasicBlock::Create(ir_.getContext(), "no.memory", &entry_);
  ir_.CreateCondBr(ir_.CreateIsNull(memory), failed, start_);
  ir_.SetInsertPoint(failed);
  lowerStop(ir_.getInt64(kStopForMemory));
  ir_.CreateRetVoid();
}

llvm::Value* Frame::allocate(int64_t count, int64_t bytesEach, const llvm::Twine& name) {
  if (count > (kMostHeapBytes - heapBytes_) / bytesEach) {
    throw Error("one sample needs more memory than there is; use smaller tensors");
  }
  const auto bytes = static_cast<int64_t>(llvm::alignTo(std::max<int64_t>(count * bytesEach, 1), kScratchAlignment));
  if (stackBytes_ + bytes <= kMostStackBytes) {
    stackBytes_ += bytes;
    llvm::AllocaInst* local = emitLocal(ir_, llvm::ArrayType::get(ir_.getInt8Ty(), bytes), name);
    local->setAlignment(llvm::Align(kScratchAlignment));
    return local;
  }
  heapBytes_ += bytes;
  return IrBuilder(start_, start_->getFirstInsertionPt()).CreatePtrAdd(heap_, ir_.getInt64(heapBytes_ - bytes), name);
}

llvm::Value* Frame::control(size_t offset) const {
  return ir_.CreatePtrAdd(entry_.getArg(2), ir_.getInt64(offset));
}

llvm::Value* Frame::loadStop() const {
  llvm::LoadInst* stop = ir_.CreateLoad(ir_.getInt64Ty(), control(offsetof(Control, stop)), "stop");
  stop->setAtomic(llvm::AtomicOrdering::Monotonic);
  return stop;
}

void Frame::lowerStop(llvm::Value* sample) const {
  ir_.CreateAtomicRMW(llvm::AtomicRMWInst::Min, control(offsetof(Control, stop)), sample, llvm::Align(8),
                      llvm::AtomicOrdering::Monotonic);
}

Wide Frame::beforeStop(const Wide& ids) const {
  return lanes_.apply(kernel::Op::Lt, kernel::Type::I32, {ids, Wide{ir_.CreateTrunc(loadStop(), ir_.getInt32Ty())}});
}

void Frame::spend(llvm::Value* work) {
  llvm::Value* left = ir_.CreateSub(ir_.CreateLoad(ir_.getInt64Ty(), fuel_), work);
  ir_.CreateStore(left, fuel_);
  const Body poll = [](IrBuilder& ir, llvm::Function& function) {
    llvm::Value* shared = function.getArg(0);
    llvm::Value* callback = ir.CreateLoad(ir.getPtrTy(), ir.CreatePtrAdd(shared, ir.getInt64(offsetof(Control, poll))));
    emitIf(ir, ir.CreateIsNotNull(callback), "call",
           [&] { ir.CreateCall(function.getFunctionType(), callback, shared); });
  };
  const auto refuel = [&] {
    ir_.CreateStore(ir_.getInt64(kPollPeriod), fuel_);
    callAside("cfopt.poll", entry_.getArg(2), poll);
  };
  emitIf(ir_, ir_.CreateICmpSLE(left, ir_.getInt64(0)), "poll", refuel, Odds::Rare);
}

Wide Frame::callLibrary(kernel::Op op, kernel::Type type, const Bundle& operands, const Wide& mask) {
  const int width = lanes_.shape.lanes();
  const bool anyVaries = llvm::any_of(operands, varies);
  llvm::Type* element = scalarType(ir_.getContext(), type);
  if (arguments_ == nullptr) arguments_ = allocate(int64_t{2} * width, sizeof(double), "arguments");
  for (int i = 0; i < std::ssize(operands); ++i) {
    lanes_.storeRow(lanes_.spreadIf(anyVaries, operands[i]), ir_.CreateConstGEP1_32(element, arguments_, i * width));
  }
  const std::string name = libraryName(op, type);
  const Body eachLane = [&](IrBuilder& ir, llvm::Function& function) {
    auto* signature = llvm::FunctionType::get(element, std::vector(operands.size(), element), false);
    emitForEachBit(ir, function.getArg(1), [&](llvm::Value* lane) {
      llvm::Value* place = ir.CreateGEP(element, function.getArg(0), lane);
      llvm::SmallVector<llvm::Value*, 2> values;
      for (int i = 0; i < std::ssize(operands); ++i) {
        values.push_back(ir.CreateLoad(element, ir.CreateConstGEP1_32(element, place, i * width)));
      }
      ir.CreateStore(ir.CreateCall(function.getParent()->getOrInsertFunction(name, signature), values), place);
    });
  };
  callAside("cfopt." + name, {arguments_, anyVaries ? lanes_.bits(mask) : ir_.getInt64(1)}, eachLane);
  return anyVaries ? lanes_.loadRow(element, arguments_) : Wide{ir_.CreateLoad(element, arguments_)};
}

// Not with the preserve_all convention: LLVM ends such a function with vzeroupper, which loses the upper lanes.
void Frame::callAside(const std::string& name, llvm::ArrayRef<llvm::Value*> arguments, const Body& body) {
  llvm::Module& module = *entry_.getParent();
  llvm::Function* function = module.getFunction(name);
  if (function == nullptr) {
    const auto types = llvm::map_to_vector(arguments, [](llvm::Value* argument) { return argument->getType(); });
    IrBuilder inside(ir_.getContext());
    function = beginFunction(inside, module, name, ir_.getVoidTy(), types);
    function->setLinkage(llvm::Function::InternalLinkage);
    body(inside, *function);
    inside.CreateRetVoid();
  }
  ir_.CreateCall(function, arguments);
}

}  // namespace cfopt::codegen

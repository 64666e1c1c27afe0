// Runs the device's LLVM IR on the host. Each thread of a block is a coroutine, which a barrier suspends.
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicsNVPTX.h>
#include <llvm/IR/Module.h>

#include <mutex>

#include "codegen/cuda/grid.h"
#include "codegen/cuda/thread.h"
#include "codegen/loader.h"
#include "codegen/target.h"

namespace cfopt::codegen {
namespace {

constexpr const char* kSimulationName = "cfopt_simulate";
constexpr int kSimulatedBlocks = 2;  // Few, so that threads get several samples each.
constexpr int kMostSimulatedThreads = 1024;

class Simulator {
 public:
  explicit Simulator(llvm::Function& device)
      : device_(device),
        ir_(device.getContext()),
        thread_(variable(ir_.getInt32Ty())),
        block_(variable(ir_.getInt32Ty())),
        blocks_(variable(ir_.getInt32Ty())),
        waiting_(variable(llvm::ArrayType::get(ir_.getPtrTy(), kMostSimulatedThreads))) {}

  void replaceDeviceIntrinsics() {
    const std::map<llvm::Intrinsic::ID, llvm::Value*> registers{
        {llvm::Intrinsic::nvvm_read_ptx_sreg_tid_x, thread_},
        {llvm::Intrinsic::nvvm_read_ptx_sreg_ctaid_x, block_},
        {llvm::Intrinsic::nvvm_read_ptx_sreg_nctaid_x, blocks_}};
    std::vector<llvm::CallInst*> calls;
    for (llvm::Instruction& instruction : llvm::instructions(device_)) {
      auto* call = llvm::dyn_cast<llvm::CallInst>(&instruction);
      if (call != nullptr && call->getCalledFunction()->isTargetIntrinsic()) calls.push_back(call);
    }
    makeCoroutine();
    for (llvm::CallInst* call : calls) {
      ir_.SetInsertPoint(call);
      if (registers.contains(call->getIntrinsicID()))
        call->replaceAllUsesWith(ir_.CreateLoad(ir_.getInt32Ty(), registers.at(call->getIntrinsicID())));
      if (call->getIntrinsicID() == llvm::Intrinsic::nvvm_barrier_cta_sync_aligned_all) suspendAt(*call);
      call->eraseFromParent();
    }
  }

  void emitGridLoops() {
    llvm::Type* pointer = ir_.getPtrTy();
    llvm::Function* grid = beginFunction(ir_, *device_.getParent(), kSimulationName, ir_.getVoidTy(),
                                         {ir_.getInt32Ty(), ir_.getInt32Ty(), pointer});
    std::vector<llvm::Value*> arguments;
    for (const llvm::Argument& parameter : device_.args()) {
      llvm::Value* place = ir_.CreateConstGEP1_32(pointer, grid->getArg(2), parameter.getArgNo());
      arguments.push_back(ir_.CreateLoad(parameter.getType(), ir_.CreateLoad(pointer, place)));
    }
    llvm::Value* hasResumed = emitLocal(ir_, ir_.getInt1Ty(), "resumed");
    const auto resume = [&] {
      llvm::Value* coroutine = ir_.CreateLoad(pointer, placeOfWaiting());
      emitIf(ir_, ir_.CreateIsNotNull(coroutine), "resume", [&] {
        ir_.CreateStore(ir_.getTrue(), hasResumed);
        ir_.CreateIntrinsic(llvm::Intrinsic::coro_resume, {coroutine});
      });
    };
    ir_.CreateStore(grid->getArg(0), blocks_);
    count(block_, grid->getArg(0), [&] {
      count(thread_, grid->getArg(1), [&] { ir_.CreateCall(&device_, arguments); });
      emitDoWhile(ir_, "barriers", {}, [&](Bundle&) {
        ir_.CreateStore(ir_.getFalse(), hasResumed);
        count(thread_, grid->getArg(1), resume);
        return ir_.CreateLoad(ir_.getInt1Ty(), hasResumed);
      });
    });
    ir_.CreateRetVoid();
  }

 private:
  llvm::Value* variable(llvm::Type* type) {
    return new llvm::GlobalVariable(*device_.getParent(), type, false, llvm::GlobalValue::InternalLinkage,
                                    llvm::Constant::getNullValue(type), "simulated");
  }

  llvm::Value* placeOfWaiting() {
    return ir_.CreateGEP(ir_.getPtrTy(), waiting_, ir_.CreateLoad(ir_.getInt32Ty(), thread_));
  }

  llvm::Value* callC(const char* name, llvm::Type* result, llvm::Value* argument) {
    return ir_.CreateCall(device_.getParent()->getOrInsertFunction(name, result, argument->getType()), argument);
  }

  void makeCoroutine() {
    device_.setPresplitCoroutine();
    llvm::BasicBlock* last = ir_.GetInsertBlock();
    for (llvm::BasicBlock& block : device_) last = llvm::isa<llvm::ReturnInst>(block.back()) ? &block : last;
    llvm::Value* null = llvm::ConstantPointerNull::get(ir_.getPtrTy());
    ir_.SetInsertPoint(device_.getEntryBlock().getFirstNonPHIOrDbgOrAlloca());
    llvm::Value* id = ir_.CreateIntrinsic(llvm::Intrinsic::coro_id, {ir_.getInt32(0), null, null, null});
    llvm::Value* memory =
        callC("malloc", ir_.getPtrTy(), ir_.CreateIntrinsic(llvm::Intrinsic::coro_size, {ir_.getInt64Ty()}, {}));
    llvm::Value* coroutine = ir_.CreateIntrinsic(llvm::Intrinsic::coro_begin, {id, memory});
    ir_.CreateStore(coroutine, placeOfWaiting());

    returning_ = last->splitBasicBlock(last->getTerminator());
    ir_.SetInsertPoint(last->getTerminator());
    ir_.CreateStore(null, placeOfWaiting());
    callC("free", ir_.getVoidTy(), ir_.CreateIntrinsic(llvm::Intrinsic::coro_free, {id, coroutine}));
    ir_.SetInsertPoint(returning_->getTerminator());
    ir_.CreateIntrinsic(llvm::Intrinsic::coro_end, {coroutine, ir_.getFalse(), noToken()});
  }

  llvm::Value* noToken() { return llvm::ConstantTokenNone::get(ir_.getContext()); }

  void suspendAt(llvm::CallInst& barrier) {
    llvm::BasicBlock *before = barrier.getParent(), *after = before->splitBasicBlock(&barrier);
    before->getTerminator()->eraseFromParent();
    ir_.SetInsertPoint(before);
    llvm::Value* outcome = ir_.CreateIntrinsic(llvm::Intrinsic::coro_suspend, {noToken(), ir_.getFalse()});
    ir_.CreateSwitch(outcome, returning_)->addCase(ir_.getInt8(0), after);
  }

  void count(llvm::Value* variable, llvm::Value* end, const std::function<void()>& body) {
    emitDoWhile(ir_, "count", {{ir_.getInt32(0)}}, [&](Bundle& state) {
      ir_.CreateStore(state[0][0], variable);
      body();
      state[0][0] = ir_.CreateAdd(state[0][0], ir_.getInt32(1));
      return ir_.CreateICmpSLT(state[0][0], end);
    });
  }

  llvm::Function& device_;
  IrBuilder ir_;
  llvm::Value *thread_, *block_, *blocks_;  // They stand in for the special registers.
  llvm::Value* waiting_;                    // For each thread, its coroutine until it ends.
  llvm::BasicBlock* returning_ = nullptr;
};

std::string simulationOf(const DevicePlan& plan) {
  llvm::LLVMContext context;
  llvm::Module module("simulation", context);
  const Target host = Target::cpu("");
  host.configure(module);
  llvm::Function& device = *emitDeviceFunction(module, plan, "device");
  device.setCallingConv(llvm::CallingConv::C);
  device.setLinkage(llvm::Function::InternalLinkage);
  Simulator simulator(device);
  simulator.replaceDeviceIntrinsics();
  simulator.emitGridLoops();
  for (llvm::Function& function : module) {
    if (llvm::StringRef name = function.getName(); name.consume_front("__nv_")) function.setName(name.str());
  }
  host.lowerCoroutines(module);
  return host.object(module);
}

}  // namespace

std::string emitCudaSimulation(const kernel::Kernel& kernel, const CudaOptions& options) {
  return simulationOf(planForCuda(kernel, options));
}

CudaSimulation::CudaSimulation(const kernel::Kernel& kernel, const CudaOptions& options) {
  const DevicePlan plan = planForCuda(kernel, options);
  function_ = loadObject(simulationOf(plan), kSimulationName);
  threads_ = plan.threads;
  scratchBytes_ = plan.scratchBytes;
  explanation_ = plan.explanation;
}

std::optional<int64_t> CudaSimulation::run(std::span<void* const> buffers, std::span<const int64_t> sampleStrides,
                                           int64_t samples) const {
  std::array<int64_t, 2> counters{-1, -1};
  std::vector<std::byte> scratch(scratchBytes_ * kSimulatedBlocks * threads_);
  const auto word = [](const void* pointer) { return reinterpret_cast<int64_t>(pointer); };
  std::vector<int64_t> words{samples, word(counters.data()), word(scratch.data())}, table;
  for (size_t i = 0; i < buffers.size(); ++i) table.insert(table.end(), {word(buffers[i]), sampleStrides[i]});
  llvm::append_range(words, buffers.size() > kMostBuffersInParameters ? std::vector{word(table.data())} : table);
  const auto parameters = llvm::to_vector(llvm::make_pointer_range(words));
  static std::mutex mutex;  // A block's memory is global variables here.
  const std::lock_guard lock(mutex);
  reinterpret_cast<void (*)(int, int, int64_t* const*)>(function_.get())(kSimulatedBlocks, threads_, parameters.data());
  return counters[kLowestFailure] < 0 ? std::nullopt : std::optional(counters[kLowestFailure]);
}

}  // namespace cfopt::codegen

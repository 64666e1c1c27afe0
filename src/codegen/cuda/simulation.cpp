// Runs the device's LLVM IR on the host. A block runs twice: all its threads up to the barrier, and then to the end.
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

/// Stands in for the special registers.
struct Position {
  explicit Position(llvm::Module& module) {
    llvm::Type* type = llvm::Type::getInt32Ty(module.getContext());
    for (llvm::Value** variable : {&thread, &block, &blocks, &pass}) {
      *variable = new llvm::GlobalVariable(module, type, false, llvm::GlobalValue::InternalLinkage,
                                           llvm::Constant::getNullValue(type), "position");
    }
  }

  llvm::Value *thread = nullptr, *block = nullptr, *blocks = nullptr, *pass = nullptr;
};

/// Gives whether there was a barrier.
bool replaceDeviceIntrinsics(llvm::Function& device, const Position& position) {
  const std::map<llvm::Intrinsic::ID, llvm::Value*> registers{
      {llvm::Intrinsic::nvvm_read_ptx_sreg_tid_x, position.thread},
      {llvm::Intrinsic::nvvm_read_ptx_sreg_ctaid_x, position.block},
      {llvm::Intrinsic::nvvm_read_ptx_sreg_nctaid_x, position.blocks}};
  std::vector<llvm::CallInst*> calls;
  for (llvm::Instruction& instruction : llvm::instructions(device)) {
    auto* call = llvm::dyn_cast<llvm::CallInst>(&instruction);
    if (call != nullptr && call->getCalledFunction()->isTargetIntrinsic()) calls.push_back(call);
  }
  bool hasBarrier = false;
  for (llvm::CallInst* call : calls) {
    IrBuilder ir(call);
    if (registers.contains(call->getIntrinsicID())) {
      call->replaceAllUsesWith(ir.CreateLoad(ir.getInt32Ty(), registers.at(call->getIntrinsicID())));
    } else if (call->getIntrinsicID() == llvm::Intrinsic::nvvm_barrier_cta_sync_aligned_all) {
      hasBarrier = true;
      llvm::BasicBlock *before = call->getParent(), *after = before->splitBasicBlock(call);
      llvm::BasicBlock* wait = llvm::BasicBlock::Create(ir.getContext(), "wait", &device);
      IrBuilder(wait).CreateRetVoid();
      before->getTerminator()->eraseFromParent();
      ir.SetInsertPoint(before);
      ir.CreateCondBr(ir.CreateIsNull(ir.CreateLoad(ir.getInt32Ty(), position.pass)), wait, after);
    }
    call->eraseFromParent();
  }
  return hasBarrier;
}

void emitGridLoops(llvm::Function& device, const Position& position, bool hasBarrier) {
  IrBuilder ir(device.getContext());
  auto* type = llvm::FunctionType::get(ir.getVoidTy(), {ir.getInt32Ty(), ir.getInt32Ty(), ir.getPtrTy()}, false);
  llvm::Function* grid =
      llvm::Function::Create(type, llvm::Function::ExternalLinkage, kSimulationName, device.getParent());
  ir.SetInsertPoint(llvm::BasicBlock::Create(ir.getContext(), "entry", grid));
  std::vector<llvm::Value*> arguments;
  for (const llvm::Argument& parameter : device.args()) {
    llvm::Value* place =
        ir.CreateLoad(ir.getPtrTy(), ir.CreateConstGEP1_32(ir.getPtrTy(), grid->getArg(2), parameter.getArgNo()));
    arguments.push_back(ir.CreateLoad(parameter.getType(), place));
  }
  const auto count = [&](llvm::Value* variable, llvm::Value* end, const std::function<void()>& body) {
    emitDoWhile(ir, "count", {{ir.getInt32(0)}}, [&](Bundle& state) {
      ir.CreateStore(state[0][0], variable);
      body();
      state[0][0] = ir.CreateAdd(state[0][0], ir.getInt32(1));
      return ir.CreateICmpSLT(state[0][0], end);
    });
  };
  ir.CreateStore(grid->getArg(0), position.blocks);
  count(position.block, grid->getArg(0), [&] {
    count(position.pass, ir.getInt32(hasBarrier ? 2 : 1),
          [&] { count(position.thread, grid->getArg(1), [&] { ir.CreateCall(&device, arguments); }); });
  });
  ir.CreateRetVoid();
}

std::string simulationOf(const DevicePlan& plan) {
  llvm::LLVMContext context;
  llvm::Module module("simulation", context);
  const Target host = Target::cpu("");
  host.configure(module);
  llvm::Function& device = *emitDeviceFunction(module, plan, "device");
  device.setCallingConv(llvm::CallingConv::C);
  device.setLinkage(llvm::Function::InternalLinkage);
  const Position position(module);
  emitGridLoops(device, position, replaceDeviceIntrinsics(device, position));
  for (llvm::Function& function : module) {
    if (llvm::StringRef name = function.getName(); name.consume_front("__nv_")) function.setName(name.str());
  }
  return host.object(module);
}

}  // namespace

std::string emitCudaSimulation(const kernel::Kernel& kernel, const CudaOptions& options) {
  return simulationOf(planForCuda(kernel, options));
}

CudaSimulation::CudaSimulation(const kernel::Kernel& kernel, const CudaOptions& options) {
  const DevicePlan plan = planForCuda(kernel, options);
  function_ = loadObject(simulationOf(plan), kSimulationName);
  scratchBytes_ = plan.scratchBytes;
  explanation_ = plan.explanation;
}

std::optional<int64_t> CudaSimulation::run(std::span<void* const> buffers, std::span<const int64_t> sampleStrides,
                                           int64_t samples) const {
  std::array<int64_t, 2> counters{-1, -1};
  std::vector<int64_t> scratch(scratchBytes_ / sizeof(int64_t) * kSimulatedBlocks * kThreadsInBlock);
  const void *countersStart = counters.data(), *scratchStart = scratch.data();
  std::vector<const void*> parameters{&samples, static_cast<const void*>(&countersStart),
                                      static_cast<const void*>(&scratchStart)};
  for (size_t i = 0; i < buffers.size(); ++i) {
    parameters.insert(parameters.end(), {static_cast<const void*>(&buffers[i]), &sampleStrides[i]});
  }
  static std::mutex mutex;  // A block's memory is global variables here.
  const std::lock_guard lock(mutex);
  reinterpret_cast<void (*)(int, int, const void**)>(function_.get())(kSimulatedBlocks, kThreadsInBlock,
                                                                      parameters.data());
  return counters[kLowestFailure] < 0 ? std::nullopt : std::optional(counters[kLowestFailure]);
}

}  // namespace cfopt::codegen

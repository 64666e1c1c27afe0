// A thread, or a block, goes round by round. In each it may start a sample, run trips of the refilled loop, and end the
// sample. Where the threads of a block must meet, they all go on until none of them has a sample.
#include "codegen/cuda/grid.h"

#include <llvm/IR/IntrinsicsNVPTX.h>

#include "codegen/cuda/thread.h"

namespace cfopt::codegen {
namespace {

using kernel::Instruction;

constexpr size_t kMostSetupValuesInRegisters = 24;

class GridEmitter {
 public:
  GridEmitter(IrBuilder& ir, const DevicePlan& plan)
      : ir_(ir),
        plan_(plan),
        body_(plan.kernel.body.instructions),
        block_(ir, plan.threads),
        buffers_(ir, plan, block_),
        code_(ir, plan, block_, buffers_),
        sample_(emitLocal(ir, ir.getInt64Ty(), "sample")),
        ended_(emitLocal(ir, ir.getInt64Ty(), "ended")),
        stage_(emitLocal(ir, ir.getInt32Ty(), "stage")) {
    // A thread that waited to hand in its sums would never come to the barrier of its warp.
    if (plan.uses(DevicePlan::Space::Rows) || (plan.refilledLoop && plan.hasPartialSums()))
      lastBusyRound_ = block_.array(ir.getInt64Ty(), 1);
  }

  void run() {
    emitSetup();
    ir_.CreateStore(ir_.getInt64(-1), ended_);
    take(plan_.spreading ? block_.block() : block_.threadInGrid());
    const Instruction* refilled = topLevelLoop(plan_.kernel, plan_.refilledLoop);
    emitDoWhile(ir_, "rounds", {{ir_.getInt64(0)}}, [&](Bundle& state) {
      llvm::Value*& round = state[0][0];
      llvm::Value* isBlockBusy = lastBusyRound_ != nullptr ? meet(round) : nullptr;
      refilled != nullptr ? emitRefilledRound(refilled - body_.data()) : emitWholeSample();
      round = ir_.CreateAdd(round, ir_.getInt64(1));
      return isBlockBusy != nullptr ? isBlockBusy : ir_.CreateNot(isAt(kIdle));
    });
    if (plan_.hasPartialSums()) buffers_.handInSums();
    ir_.CreateRetVoid();
  }

 private:
  enum Stage : uint8_t { kIdle, kStarting, kRunning };

  llvm::Value* read(llvm::AllocaInst* local) { return ir_.CreateLoad(local->getAllocatedType(), local); }
  llvm::Value* isAt(Stage stage) { return ir_.CreateICmpEQ(read(stage_), ir_.getInt32(stage)); }

  void take(llvm::Value* sample) {
    ir_.CreateStore(sample, sample_);
    llvm::Value* exists = ir_.CreateICmpSLT(sample, ir_.GetInsertBlock()->getParent()->getArg(kSampleCount));
    ir_.CreateStore(ir_.CreateSelect(exists, ir_.getInt32(kStarting), ir_.getInt32(kIdle)), stage_);
  }

  void endAndTake(llvm::Value* next) {
    ir_.CreateStore(read(sample_), ended_);
    take(next);
  }

  /// A thread that gives its sample up goes on after `work`, so that it still comes to each barrier.
  void atStage(Stage stage, const std::function<void()>& work) {
    emitIf(ir_, isAt(stage), "stage", [&] {
      llvm::Function* function = ir_.GetInsertBlock()->getParent();
      auto* givenUp = llvm::BasicBlock::Create(ir_.getContext(), "given_up", function);
      auto* done = llvm::BasicBlock::Create(ir_.getContext(), "done", function);
      code_.setSample(read(sample_), givenUp);
      work();
      ir_.CreateBr(done);
      ir_.SetInsertPoint(givenUp);
      ir_.CreateStore(ir_.getInt32(kIdle), stage_);
      ir_.CreateBr(done);
      ir_.SetInsertPoint(done);
    });
  }

  void emitForSample(size_t begin, size_t end) {
    for (size_t position = begin; position < end; ++position) {
      if (!plan_.setup.contains(position)) code_.emit(body_[position]);
    }
  }

  void emitSetup() {
    std::set<const Instruction*> setup;
    for (const size_t position : plan_.setup) setup.insert(&body_[position]);
    const std::set<kernel::Value> shared =
        plan_.sharesSetup ? setupResults(plan_.kernel, setup) : std::set<kernel::Value>();
    const bool staysInMemory = shared.size() > kMostSetupValuesInRegisters;
    std::map<kernel::Value, llvm::Value*> places;
    const auto compute = [&] {
      for (const Instruction* instruction : setup) {
        code_.emit(*instruction);
        for (const kernel::Value value : instruction->results) {
          if (!shared.contains(value)) continue;
          places[value] = block_.array(code_.valueOf(value)->getType(), 1);
          ir_.CreateStore(code_.valueOf(value), places[value], staysInMemory);
          if (staysInMemory) code_.leaveInMemory(value, places[value]);
        }
      }
    };
    plan_.sharesSetup ? block_.inFirstThread(compute) : compute();
    buffers_.prepare();
    if (lastBusyRound_ != nullptr) block_.inFirstThread([&] { ir_.CreateStore(ir_.getInt64(-1), lastBusyRound_); });
    if (plan_.spreading || plan_.sharesSetup || plan_.uses(DevicePlan::Space::Block) || lastBusyRound_ != nullptr)
      block_.barrier();
    if (staysInMemory) return;
    for (const auto& [value, place] : places) {
      code_.bind(value, ir_.CreateLoad(scalarType(ir_.getContext(), plan_.kernel.types[value]), place));
    }
  }

  /// Moves out the rows of the samples that have ended, and in those that start. Gives whether any thread has a sample.
  llvm::Value* meet(llvm::Value* round) {
    const auto publish = [&](llvm::Value* sample) {
      llvm::Value* samples = block_.array(ir_.getInt64Ty(), plan_.threads);
      ir_.CreateStore(sample, ir_.CreateGEP(ir_.getInt64Ty(), samples, block_.thread()));
      return samples;
    };
    llvm::Value *none = ir_.getInt64(-1), *isStarting = isAt(kStarting);
    llvm::Value* leaving = publish(read(ended_));
    llvm::Value* entering = publish(ir_.CreateSelect(isStarting, read(sample_), none));
    ir_.CreateStore(none, ended_);
    emitIf(ir_, ir_.CreateNot(isAt(kIdle)), "busy", [&] { ir_.CreateStore(round, lastBusyRound_); });
    block_.barrier();
    llvm::Value* isBusy = ir_.CreateICmpEQ(ir_.CreateLoad(ir_.getInt64Ty(), lastBusyRound_), round);
    // This adds 0. Without it, the place of each element would be computed before the rounds, and keep a register.
    llvm::Value* thread = ir_.CreateAdd(block_.thread(), ir_.CreateTrunc(ir_.CreateLShr(round, 63), ir_.getInt32Ty()));
    emitIf(ir_, ir_.CreateIsNotNull(round), "leaving", [&] { buffers_.moveRows(leaving, thread, true); });
    emitIf(ir_, isBusy, "entering", [&] { buffers_.moveRows(entering, thread, false); });
    block_.barrier();
    return isBusy;
  }

  void emitWholeSample() {
    atStage(kStarting, [&] {
      emitForSample(0, body_.size());
      if (plan_.spreading) block_.barrier();  // The next sample takes its memory.
      endAndTake(ir_.CreateAdd(read(sample_), plan_.spreading ? block_.blocks() : block_.threadsInGrid()));
    });
  }

  void emitRefilledRound(size_t position) {
    const Instruction& loop = body_[position];
    std::vector<kernel::Value> earlier;
    for (size_t before = 0; before < position; ++before) {
      if (!plan_.setup.contains(before)) llvm::append_range(earlier, body_[before].results);
    }
    std::vector<llvm::AllocaInst*> slots;  // For the earlier values, and then the state of the loop.
    atStage(kStarting, [&] {
      emitForSample(0, position);
      Bundle values;
      for (const kernel::Value value : earlier) values.push_back({code_.valueOf(value)});
      llvm::append_range(values, code_.startLoop(loop));
      for (const Wide& value : values) {
        slots.push_back(emitLocal(ir_, value[0]->getType(), "state"));
        ir_.CreateStore(value[0], slots.back());
      }
      ir_.CreateStore(ir_.getInt32(kRunning), stage_);
    });
    // Without this, threads that have started a sample and those that resume one could run their trips apart.
    ir_.CreateIntrinsic(llvm::Intrinsic::nvvm_bar_warp_sync, {ir_.getInt32(UINT32_MAX)});
    atStage(kRunning, [&] {
      Bundle state;
      for (llvm::AllocaInst* slot : slots) state.push_back({read(slot)});
      for (size_t i = 0; i < earlier.size(); ++i) code_.bind(earlier[i], state[i][0]);
      state.erase(state.begin(), state.begin() + std::ssize(earlier));
      state = code_.emitTrips(loop, state, plan_.tripsInRound);
      for (size_t i = 0; i < state.size(); ++i) ir_.CreateStore(state[i][0], slots[earlier.size() + i]);
      emitIf(ir_, ir_.CreateNot(state[0][0]), "end", [&] {
        code_.bindResults(loop, state);
        emitForSample(position + 1, body_.size());
        llvm::Value* last = ir_.CreateAtomicRMW(llvm::AtomicRMWInst::Add, code_.counter(kLastTaken), ir_.getInt64(1),
                                                llvm::Align(8), llvm::AtomicOrdering::Monotonic);
        endAndTake(ir_.CreateAdd(ir_.CreateAdd(last, ir_.getInt64(1)), block_.threadsInGrid()));
      });
    });
  }

  IrBuilder& ir_;
  const DevicePlan& plan_;
  const std::vector<Instruction>& body_;
  BlockEmitter block_;
  DeviceBuffers buffers_;
  ThreadEmitter code_;
  llvm::AllocaInst *sample_, *ended_, *stage_;
  llvm::Value* lastBusyRound_ = nullptr;  // In shared memory, if the threads meet in each round.
};

}  // namespace

llvm::Function* emitDeviceFunction(llvm::Module& module, const DevicePlan& plan, const std::string& name) {
  IrBuilder ir(module.getContext());
  llvm::Type* pointer = ir.getPtrTy(kGlobalSpace);
  std::vector<llvm::Type*> parameters{ir.getInt64Ty(), pointer, pointer};
  const size_t buffers = callersBuffers(plan.kernel).size();
  if (buffers > kMostBuffersInParameters) {
    parameters.push_back(pointer);
  } else {
    for (size_t i = 0; i < buffers; ++i) parameters.insert(parameters.end(), {pointer, ir.getInt64Ty()});
  }
  llvm::Function* function = beginFunction(ir, module, name, ir.getVoidTy(), parameters);
  function->setCallingConv(llvm::CallingConv::PTX_Kernel);
  function->addFnAttr(llvm::Attribute::Convergent);
  function->addFnAttr("no-jump-tables", "true");  // A warp takes each side in turn anyway.
  function->addFnAttr("nvvm.maxntid", std::to_string(plan.threads));
  GridEmitter(ir, plan).run();
  return function;
}

}  // namespace cfopt::codegen

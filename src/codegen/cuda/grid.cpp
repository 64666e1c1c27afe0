#include "codegen/cuda/grid.h"

#include <llvm/IR/IntrinsicsNVPTX.h>

#include "codegen/cuda/thread.h"
#include "kernel/analysis/uniformity.h"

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
        threadInBlock_(special(llvm::Intrinsic::nvvm_read_ptx_sreg_tid_x)),
        thread_(ir.CreateAdd(inThreads(special(llvm::Intrinsic::nvvm_read_ptx_sreg_ctaid_x)), threadInBlock_)),
        threads_(inThreads(special(llvm::Intrinsic::nvvm_read_ptx_sreg_nctaid_x))),
        code_(ir, plan, thread_, threads_) {}

  void run() {
    emitSetup();
    code_.returnIf(ir_.CreateNot(exists(thread_)));
    if (const Instruction* loop = topLevelLoop(plan_.kernel, plan_.refilledLoop)) {
      emitRefilling(loop - body_.data());
    } else {
      emitDoWhile(ir_, "samples", {{thread_}}, [&](Bundle& state) {
        llvm::Value*& sample = state[0][0];
        code_.setSample(sample);
        emitForSample(0, body_.size());
        sample = ir_.CreateAdd(sample, threads_);
        return exists(sample);
      });
    }
    ir_.CreateRetVoid();
  }

 private:
  llvm::Value* special(llvm::Intrinsic::ID id) { return ir_.CreateZExt(ir_.CreateIntrinsic(id, {}), ir_.getInt64Ty()); }
  llvm::Value* inThreads(llvm::Value* blocks) { return ir_.CreateMul(blocks, ir_.getInt64(kThreadsInBlock)); }
  llvm::Value* exists(llvm::Value* sample) {
    return ir_.CreateICmpSLT(sample, ir_.GetInsertBlock()->getParent()->getArg(kSampleCount));
  }

  void emitForSample(size_t begin, size_t end) {
    for (size_t position = begin; position < end; ++position) {
      if (!plan_.setup.contains(position)) code_.emit(body_[position]);
    }
  }

  // The kernel's only barrier is here, before any thread has left or written to global memory.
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
          places[value] = code_.blockArray(code_.valueOf(value)->getType(), 1);
          ir_.CreateStore(code_.valueOf(value), places[value], staysInMemory);
          if (staysInMemory) code_.leaveInMemory(value, places[value]);
        }
      }
    };
    emitIf(ir_, plan_.sharesSetup ? ir_.CreateIsNull(threadInBlock_) : ir_.getTrue(), "setup", compute);
    code_.copyTables(threadInBlock_);
    if (plan_.sharesSetup || llvm::is_contained(plan_.spaces, DevicePlan::Space::Block)) {
      ir_.CreateIntrinsic(llvm::Intrinsic::nvvm_barrier_cta_sync_aligned_all, {ir_.getInt32(0)});
    }
    if (staysInMemory) return;
    for (const auto& [value, place] : places) {
      code_.bind(value, ir_.CreateLoad(scalarType(ir_.getContext(), plan_.kernel.types[value]), place));
    }
  }

  /// One flat loop, in which a thread starts a sample if it has none, runs a round, and ends the sample if it can.
  void emitRefilling(size_t position) {
    const Instruction& loop = body_[position];
    std::vector<kernel::Value> earlier;
    for (size_t before = 0; before < position; ++before) {
      if (!plan_.setup.contains(before)) llvm::append_range(earlier, body_[before].results);
    }
    emitDoWhile(ir_, "rounds", {{thread_}, {ir_.getFalse()}}, [&](Bundle& outer) {
      llvm::Value *&sample = outer[0][0], *&isRunning = outer[1][0];
      std::vector<llvm::AllocaInst*> slots;  // For the earlier values, and then the state of the loop.
      code_.setSample(sample);
      emitIf(ir_, ir_.CreateNot(isRunning), "start", [&] {
        emitForSample(0, position);
        Bundle values;
        for (const kernel::Value value : earlier) values.push_back({code_.valueOf(value)});
        llvm::append_range(values, code_.startLoop(loop));
        for (const Wide& value : values) {
          slots.push_back(emitLocal(ir_, value[0]->getType(), "state"));
          ir_.CreateStore(value[0], slots.back());
        }
      });
      // Without this, threads that have started a sample and those that resume one could run their trips apart.
      ir_.CreateIntrinsic(llvm::Intrinsic::nvvm_bar_warp_sync, {ir_.getInt32(UINT32_MAX)});

      Bundle state;
      for (llvm::AllocaInst* slot : slots) state.push_back({ir_.CreateLoad(slot->getAllocatedType(), slot)});
      for (size_t i = 0; i < earlier.size(); ++i) code_.bind(earlier[i], state[i][0]);
      state.erase(state.begin(), state.begin() + std::ssize(earlier));
      state = code_.emitTrips(loop, state, plan_.tripsInRound);
      for (size_t i = 0; i < state.size(); ++i) ir_.CreateStore(state[i][0], slots[earlier.size() + i]);

      const auto takeNext = [&] {
        code_.bindResults(loop, state);
        emitForSample(position + 1, body_.size());
        llvm::Value* last = ir_.CreateAtomicRMW(llvm::AtomicRMWInst::Add, code_.counter(kLastTaken), ir_.getInt64(1),
                                                llvm::Align(8), llvm::AtomicOrdering::Monotonic);
        return Bundle{{ir_.CreateAdd(ir_.CreateAdd(last, ir_.getInt64(1)), threads_)}};
      };
      isRunning = state[0][0];
      sample = emitIfElse(ir_, isRunning, "resume", [&] { return Bundle{{sample}}; }, takeNext)[0][0];
      return exists(sample);
    });
  }

  IrBuilder& ir_;
  const DevicePlan& plan_;
  const std::vector<Instruction>& body_;
  llvm::Value *threadInBlock_, *thread_, *threads_;
  ThreadEmitter code_;
};

}  // namespace

llvm::Function* emitDeviceFunction(llvm::Module& module, const DevicePlan& plan, const std::string& name) {
  IrBuilder ir(module.getContext());
  llvm::Type* pointer = ir.getPtrTy(kGlobalSpace);
  std::vector<llvm::Type*> parameters{ir.getInt64Ty(), pointer, pointer};
  for (const kernel::Buffer& buffer : plan.kernel.buffers) {
    if (buffer.role != kernel::Buffer::Role::Private) parameters.insert(parameters.end(), {pointer, ir.getInt64Ty()});
  }
  llvm::Function* function = beginFunction(ir, module, name, ir.getVoidTy(), parameters);
  function->setCallingConv(llvm::CallingConv::PTX_Kernel);
  function->addFnAttr("nvvm.maxntid", std::to_string(kThreadsInBlock));
  GridEmitter(ir, plan).run();
  return function;
}

}  // namespace cfopt::codegen

// Emits a kernel's instructions for one GPU thread, with real branches and loops.
#pragma once

#include <map>
#include <span>

#include "codegen/cuda/buffers.h"
#include "codegen/cuda/parameters.h"

namespace cfopt::codegen {

class ThreadEmitter {
 public:
  ThreadEmitter(IrBuilder& ir, const DevicePlan& plan, BlockEmitter& block, DeviceBuffers& buffers);

  /// The code that follows is for `sample`. If that fails, or no longer matters, it goes to `givenUp`.
  void setSample(llvm::Value* sample, llvm::BasicBlock* givenUp);
  void emit(const kernel::Instruction& instruction);
  llvm::Value* valueOf(kernel::Value value);
  void bind(kernel::Value value, llvm::Value* replacement) { values_[value] = replacement; }
  /// From now on, each use of `value` loads it from `place`, and so it takes no register.
  void leaveInMemory(kernel::Value value, llvm::Value* place) { inMemory_[value] = place; }

  /// The state of a loop: whether it goes on, its index, and its carries.
  Bundle startLoop(const kernel::Instruction& loop);
  /// Runs up to `limit` trips, if any are left.
  Bundle emitTrips(const kernel::Instruction& loop, const Bundle& state, std::optional<int64_t> limit);
  void bindResults(const kernel::Instruction& loop, const Bundle& state);

  llvm::Value* counter(DeviceCounter which);

 private:
  Bundle emitBlock(const kernel::Block& block);
  Bundle valuesOf(std::span<const kernel::Value> values);
  void bindAll(std::span<const kernel::Value> values, std::span<const Wide> replacements);
  llvm::Value* emitPure(const kernel::Instruction& instruction);
  void emitStore(const kernel::Instruction& store);
  void emitSpreadLoop(const SpreadLoop& spread);
  Bundle emitSpreadTrip(const SpreadLoop& spread, llvm::Value* number, const Bundle& carries);
  void failIf(llvm::Value* condition);
  void giveUpIf(llvm::Value* condition, const std::function<void()>& beforehand = [] {});
  void giveUpIfAbandoned(llvm::Value* index);

  IrBuilder& ir_;
  const DevicePlan& plan_;
  const kernel::Kernel& kernel_;
  kernel::Facts facts_;
  BlockEmitter& block_;
  DeviceBuffers& buffers_;
  llvm::Function& function_;
  llvm::Value* sample_ = nullptr;
  llvm::BasicBlock* givenUp_ = nullptr;
  std::vector<llvm::Value*> values_;
  std::map<kernel::Value, llvm::Value*> inMemory_;
  // Inside a spread loop: that loop, and whether one of this thread's trips has failed a Check.
  const SpreadLoop* spread_ = nullptr;
  llvm::Value* hasFailed_ = nullptr;
};

}  // namespace cfopt::codegen

// Emits a kernel's instructions for one GPU thread, with real branches and loops.
#pragma once

#include <map>
#include <span>

#include "codegen/cuda/plan.h"
#include "codegen/flow.h"
#include "kernel/analysis/cost.h"

namespace cfopt::codegen {

/// The parameters of the device function. A pointer and a sample stride follow for each buffer that is not Private.
enum DeviceParameter : uint8_t { kSampleCount, kCounters, kScratch, kFirstBuffer };
/// The two unsigned 64-bit words at kCounters, which start as all ones.
enum DeviceCounter : uint8_t { kLowestFailure, kLastTaken };

inline constexpr unsigned kGlobalSpace = 1, kBlockSpace = 3;

class ThreadEmitter {
 public:
  /// `thread` is this thread's number among the `threads` of the grid.
  ThreadEmitter(IrBuilder& ir, const DevicePlan& plan, llvm::Value* thread, llvm::Value* threads);

  void setSample(llvm::Value* sample) { sample_ = sample; }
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

  /// Ends the thread if `condition` holds.
  void returnIf(llvm::Value* condition, const std::function<void()>& beforehand = [] {});
  llvm::Value* counter(DeviceCounter which);
  llvm::Value* blockArray(llvm::Type* element, int64_t size);
  /// This thread's share of copying tables into the block's memory.
  void copyTables(llvm::Value* threadInBlock);

 private:
  struct Array {
    llvm::Type* element;
    llvm::Value *start = nullptr, *outside = nullptr, *sampleStride = nullptr;
  };

  Bundle emitBlock(const kernel::Block& block);
  Bundle valuesOf(std::span<const kernel::Value> values);
  void bindAll(std::span<const kernel::Value> values, std::span<const Wide> replacements);
  llvm::Value* emitPure(const kernel::Instruction& instruction);
  void emitAccess(const kernel::Instruction& access);
  void leaveIfAbandoned(llvm::Value* index);

  IrBuilder& ir_;
  const DevicePlan& plan_;
  const kernel::Kernel& kernel_;
  kernel::Facts facts_;
  llvm::Function& function_;
  llvm::Value *threads_, *sample_ = nullptr;
  std::vector<Array> arrays_;
  std::vector<llvm::Value*> values_;
  std::map<kernel::Value, llvm::Value*> inMemory_;
};

}  // namespace cfopt::codegen

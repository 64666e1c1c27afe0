// A kernel's buffers, in the spaces that its plan gives them.
#pragma once

#include "codegen/cuda/block.h"
#include "codegen/cuda/plan.h"

namespace cfopt::codegen {

inline constexpr unsigned kGlobalSpace = 1;

class DeviceBuffers {
 public:
  DeviceBuffers(IrBuilder& ir, const DevicePlan& plan, BlockEmitter& block);

  /// Copies the tables, and clears the parts of the Sums. A barrier must follow.
  void prepare();
  llvm::Value* load(int buffer, llvm::Value* sample, llvm::Value* offset);
  /// For a Sum it adds. With `isCrowded`, other threads of the block may add to that element too.
  void store(int buffer, llvm::Value* sample, llvm::Value* offset, llvm::Value* value, bool isCrowded);
  /// Between two barriers: copies the rows out to the caller's memory, or in from it. `samples` is shared memory with
  /// the sample of each thread's row, or a negative number. `thread` is this one's number in the block.
  void moveRows(llvm::Value* samples, llvm::Value* thread, bool isLeaving);
  /// Adds the block's parts of the Sums to the caller's. All threads must come here.
  void handInSums();

 private:
  struct Array {
    const kernel::Buffer& buffer;
    DevicePlan::Space space;
    llvm::Type* element;
    unsigned position;             // Among the caller's.
    llvm::Value* start = nullptr;  // Unless it is the caller's.
    bool hasGaps = false;          // See kBanks.
  };

  llvm::Value* parameter(const Array& array, bool isStride);
  llvm::Value* callersAddress(const Array& array, llvm::Value* sample, llvm::Value* offset);
  llvm::Value* address(const Array& array, llvm::Value* sample, llvm::Value* offset);
  llvm::Value* loadFromCaller(const Array& array, llvm::Value* sample, llvm::Value* offset);
  void addAtomically(llvm::Value* place, llvm::Value* term);
  void moveElements(const Array& array, llvm::Value* samples, bool isLeaving, llvm::Value* first, int64_t count);
  void handInThreadSums(const Array& array, llvm::Value* first, int64_t count);

  IrBuilder& ir_;
  BlockEmitter& block_;
  llvm::Function& function_;
  bool hasTable_;
  std::vector<Array> arrays_;
};

}  // namespace cfopt::codegen

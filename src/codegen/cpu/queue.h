// Where the samples that outlive their neighbours in a loop wait until they fill the lanes again.
#pragma once

#include "codegen/cpu/memory.h"

namespace cfopt::codegen {

class SurvivorQueue {
 public:
  /// An entry holds one lane of each of some values, shaped like `model`, and of each row of `buffers`.
  SurvivorQueue(Lanes& lanes, Frame& frame, Memory& memory, const Bundle& model, std::vector<int> buffers);

  /// Writes the lanes of `mask` from the i64 `position` on, which is less than the number of lanes.
  void push(llvm::Value* position, const Bundle& values, const Wide& mask);
  /// Reads an entry into each lane, from `position` on.
  Bundle pop(llvm::Value* position);

 private:
  /// Values travel as pieces that are as wide as a lane, so that one permutation packs them all.
  int piecesOf(llvm::Type* element) const;
  llvm::SmallVector<llvm::Value*, 2> split(llvm::Value* part) const;
  llvm::Value* join(llvm::ArrayRef<llvm::Value*> pieces, llvm::Type* element) const;
  std::function<llvm::Value*(llvm::Value*)> packerFor(llvm::Value* maskPart);

  llvm::Value* slot(llvm::Value* row, llvm::Value* position) const;
  /// Calls `visit` with each buffer row's address, its element type, and its first row in the queue.
  void forEachBufferRow(const std::function<void(llvm::Value*, llvm::Type*, llvm::Value*)>& visit);

  Lanes& lanes_;
  IrBuilder& ir_;
  Memory& memory_;
  std::vector<llvm::Type*> elements_;
  std::vector<int> buffers_;
  bool permutesByTable_;
  llvm::Type* piece_;
  int64_t valueRows_ = 0, capacity_;
  llvm::Value* entries_;
};

}  // namespace cfopt::codegen

// What the code of one thread has besides its samples: scratch memory, the launch's Control, and calls that leave it.
#pragma once

#include "codegen/cpu/lanes.h"

namespace cfopt::codegen {

llvm::FunctionCallee declareMalloc(llvm::Module& module);
llvm::FunctionCallee declareFree(llvm::Module& module);

class Frame {
 public:
  /// The work between two polls, in vector instructions: well under a millisecond.
  static constexpr int64_t kPollPeriod = 1 << 20;

  /// Starts the entry function, whose entry block the builder is in.
  explicit Frame(Lanes& lanes);
  /// Ends it.
  void finish();

  /// Scratch memory on the stack, or past a limit on the heap.
  llvm::Value* allocate(int64_t count, int64_t bytesEach, const llvm::Twine& name);

  /// The address of a field of Control.
  llvm::Value* control(size_t offset) const;
  llvm::Value* loadStop() const;
  void lowerStop(llvm::Value* sample) const;
  /// The lanes of `ids` that have not been abandoned.
  Wide beforeStop(const Wide& ids) const;
  /// Accounts for `work`, an i64, and polls when enough has been done.
  void spend(llvm::Value* work);

  /// Calls the C library for each lane of `mask`.
  Wide callLibrary(kernel::Op op, kernel::Type type, const Bundle& operands, const Wide& mask);

 private:
  using Body = std::function<void(IrBuilder&, llvm::Function&)>;
  void callAside(const std::string& name, llvm::ArrayRef<llvm::Value*> arguments, const Body& body);

  Lanes& lanes_;
  IrBuilder& ir_;
  llvm::Function& entry_;
  llvm::Value* fuel_;
  llvm::Value* arguments_ = nullptr;  // Of library calls.
  llvm::PHINode* heap_;
  llvm::BasicBlock* start_;
  int64_t stackBytes_ = 0, heapBytes_ = 0;
};

}  // namespace cfopt::codegen

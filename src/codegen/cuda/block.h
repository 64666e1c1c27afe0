// What the threads of a block do together. Barriers and shared memory are all that it needs of the GPU.
#pragma once

#include "codegen/flow.h"

namespace cfopt::codegen {

class BlockEmitter {
 public:
  BlockEmitter(IrBuilder& ir, int threads);

  int threads() const { return threads_; }
  /// In its block, as an i32.
  llvm::Value* thread() const { return thread_; }
  // These are i64.
  llvm::Value* block() const { return block_; }
  llvm::Value* blocks() const { return blocks_; }
  llvm::Value* threadInGrid() const { return threadInGrid_; }
  llvm::Value* threadsInGrid() const { return threadsInGrid_; }

  /// New shared memory.
  llvm::Value* array(llvm::Type* element, int64_t size);
  void barrier();
  void inFirstThread(const std::function<void()>& body);

  /// Deals the i32 numbers below `count` out among the threads, each of which passes its own state through them.
  Bundle deal(int64_t count, Bundle state, const std::function<Bundle(llvm::Value*, const Bundle&)>& trip);
  void deal(int64_t count, const std::function<void(llvm::Value*)>& trip);

  struct Term {
    kernel::Op op;
    kernel::Type type;
    llvm::Value* value;
  };
  static constexpr size_t kMostTermsAtOnce = 4;
  /// Joins each term over all threads, in a fixed order. All must come here, and all get the totals.
  std::vector<llvm::Value*> reduce(llvm::ArrayRef<Term> terms);

 private:
  /// Of the elements from `first` on, `step` apart.
  llvm::Value* join(const Term& term, llvm::Value* first, int count, int step);

  IrBuilder& ir_;
  int threads_;
  llvm::Value *thread_, *block_, *blocks_, *threadInGrid_, *threadsInGrid_;
  /// For each term of a reduction, the memory of its two stages.
  std::vector<std::pair<llvm::Value*, llvm::Value*>> stages_;
};

}  // namespace cfopt::codegen

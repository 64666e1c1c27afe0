// Structured control flow for LLVM IR: it makes the blocks and the phis.
#pragma once

#include <functional>
#include <vector>

#include "codegen/arithmetic.h"

namespace cfopt::codegen {

/// One value of the kernel: a scalar if it is uniform, and else one vector for each interleaved group of lanes.
using Wide = llvm::SmallVector<llvm::Value*, 4>;
using Bundle = std::vector<Wide>;

enum class Odds : uint8_t { Even, Likely, Rare };

/// Adds a function that never unwinds, and moves `ir` into its entry block.
llvm::Function* beginFunction(IrBuilder& ir, llvm::Module& module, const llvm::Twine& name, llvm::Type* result,
                              llvm::ArrayRef<llvm::Type*> parameters);

/// Gives what the side that ran gave.
Bundle emitIfElse(IrBuilder& ir, llvm::Value* condition, const llvm::Twine& name, const std::function<Bundle()>& ifTrue,
                  const std::function<Bundle()>& ifFalse, Odds odds = Odds::Even);
void emitIf(IrBuilder& ir, llvm::Value* condition, const llvm::Twine& name, const std::function<void()>& ifTrue,
            Odds odds = Odds::Even);

/// Runs `trip` at least once. It updates the state and gives whether to go on. The result is the last state.
Bundle emitDoWhile(IrBuilder& ir, const llvm::Twine& name, Bundle state,
                   const std::function<llvm::Value*(Bundle&)>& trip, Odds odds = Odds::Even);

/// Calls `trip` with each i64 below `count`, unrolled if there are few.
void emitFor(IrBuilder& ir, int64_t count, const llvm::Twine& name, const std::function<void(llvm::Value*)>& trip);
/// Calls `trip` with the position of each bit that is set in the i64 `bits`.
void emitForEachBit(IrBuilder& ir, llvm::Value* bits, const std::function<void(llvm::Value*)>& trip);

/// Space in the frame of the function being built.
llvm::AllocaInst* emitLocal(IrBuilder& ir, llvm::Type* type, const llvm::Twine& name);

}  // namespace cfopt::codegen

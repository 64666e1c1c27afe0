// Operations of the kernel IR on LLVM scalars or vectors, the same for every target. A Bool is an i1 here.
#pragma once

#include <llvm/IR/IRBuilder.h>

#include "kernel/ir.h"

namespace cfopt::codegen {

using IrBuilder = llvm::IRBuilder<>;

llvm::Type* scalarType(llvm::LLVMContext& context, kernel::Type type);
/// Bool and the 16-bit floats are held as integers.
llvm::Type* elementType(llvm::LLVMContext& context, kernel::Storage storage);

llvm::Constant* emitConstant(llvm::LLVMContext& context, kernel::Type type, int64_t immediate);

/// Whether `op` on operands of `type` is a call of a math library, which emitArithmetic does not make.
bool needsLibrary(kernel::Op op, kernel::Type type);
/// The C library's name for it.
std::string libraryName(kernel::Op op, kernel::Type type);

/// Any other pure operation but Constant. No operands make it trap or give poison.
llvm::Value* emitArithmetic(IrBuilder& ir, kernel::Op op, llvm::ArrayRef<llvm::Value*> operands, kernel::Type result,
                            int64_t immediate = 0);

/// From elementType to the type that a Load gives, and back.
llvm::Value* fromStorage(IrBuilder& ir, kernel::Storage storage, llvm::Value* element);
llvm::Value* toStorage(IrBuilder& ir, kernel::Storage storage, llvm::Value* value);

}  // namespace cfopt::codegen

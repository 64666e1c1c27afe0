#include "codegen/arithmetic.h"

#include <llvm/IR/PatternMatch.h>

#include <cmath>

namespace cfopt::codegen {
namespace {

using kernel::Op;
using kernel::Storage;

/// `element`, in as many lanes as `model` has.
llvm::Type* shapedLike(llvm::Value* model, llvm::Type* element) {
  return model->getType()->getWithNewType(element);
}

llvm::Constant* integerLike(llvm::Value* model, int64_t value) {
  return llvm::ConstantInt::getSigned(model->getType(), value);
}

llvm::Value* emitCast(IrBuilder& ir, llvm::Value* value, llvm::Type* to) {
  llvm::Type* from = value->getType();
  llvm::Constant* zero = llvm::Constant::getNullValue(from);
  const bool isSigned = !from->isIntOrIntVectorTy(1);
  if (from->isIntOrIntVectorTy()) {
    if (to->isIntOrIntVectorTy(1)) return ir.CreateICmpNE(value, zero);
    if (to->isIntOrIntVectorTy()) return ir.CreateIntCast(value, to, isSigned);
    return isSigned ? ir.CreateSIToFP(value, to)
                    : ir.CreateSelect(value, llvm::ConstantFP::get(to, 1), llvm::ConstantFP::get(to, 0));
  }
  if (to->isIntOrIntVectorTy(1)) return ir.CreateFCmpUNE(value, zero);
  if (to->isFPOrFPVectorTy()) return ir.CreateFPCast(value, to);
  const unsigned bits = to->getScalarSizeInBits();
  llvm::Value* fits = ir.CreateFCmpOLT(ir.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, value),
                                       llvm::ConstantFP::get(from, std::ldexp(1.0, static_cast<int>(bits) - 1)));
  return ir.CreateSelect(fits, ir.CreateFPToSI(value, to),
                         llvm::ConstantInt::get(to, llvm::APInt::getSignedMinValue(bits)));
}

llvm::Value* emitIntegerDivision(IrBuilder& ir, Op op, llvm::Value* a, llvm::Value* b) {
  // 0 and -1 may trap. Multiplying by them gives what is wanted.
  llvm::Value* traps = ir.CreateICmpULE(ir.CreateAdd(b, integerLike(b, 1)), integerLike(b, 1));
  llvm::Value* divisor = ir.CreateSelect(traps, integerLike(b, 1), b);
  if (op == Op::Rem) return ir.CreateSRem(a, divisor);
  return ir.CreateSelect(traps, ir.CreateAnd(ir.CreateNeg(a), b), ir.CreateSDiv(a, divisor));
}

llvm::Value* emitFloatExtreme(IrBuilder& ir, Op op, llvm::Value* a, llvm::Value* b) {
  llvm::Value* unlessNaN = ir.CreateSelect(op == Op::Min ? ir.CreateFCmpOLT(b, a) : ir.CreateFCmpOGT(b, a), b, a);
  if (llvm::PatternMatch::match(b, llvm::PatternMatch::m_NonNaN())) return unlessNaN;
  return ir.CreateSelect(ir.CreateFCmpUNO(b, b), b, unlessNaN);
}

// clang-format off
llvm::Value* emitOnIntegers(IrBuilder& ir, Op op, llvm::Value* a, llvm::Value* b) {
  const auto shift = [&] { return ir.CreateAnd(b, b->getType()->getScalarSizeInBits() - 1); };
  switch (op) {
    case Op::Add: return ir.CreateAdd(a, b);
    case Op::Sub: return ir.CreateSub(a, b);
    case Op::Mul: return ir.CreateMul(a, b);
    case Op::Neg: return ir.CreateNeg(a);
    case Op::Abs: return ir.CreateBinaryIntrinsic(llvm::Intrinsic::abs, a, ir.getFalse());
    case Op::Min: return ir.CreateBinaryIntrinsic(llvm::Intrinsic::smin, a, b);
    case Op::Max: return ir.CreateBinaryIntrinsic(llvm::Intrinsic::smax, a, b);
    case Op::And: return ir.CreateAnd(a, b);
    case Op::Or: return ir.CreateOr(a, b);
    case Op::Xor: return ir.CreateXor(a, b);
    case Op::Not: return ir.CreateNot(a);
    case Op::Shl: return ir.CreateShl(a, shift());
    case Op::Shr: return ir.CreateAShr(a, shift());
    case Op::Eq: return ir.CreateICmpEQ(a, b);
    case Op::Ne: return ir.CreateICmpNE(a, b);
    case Op::Lt: return ir.CreateICmpSLT(a, b);
    case Op::Le: return ir.CreateICmpSLE(a, b);
    default: return emitIntegerDivision(ir, op, a, b);
  }
}

llvm::Value* emitOnFloats(IrBuilder& ir, Op op, llvm::ArrayRef<llvm::Value*> operands) {
  llvm::Value *a = operands.front(), *b = operands.back();
  const auto call = [&](llvm::Intrinsic::ID id) { return ir.CreateIntrinsic(id, {a->getType()}, operands); };
  switch (op) {
    case Op::Add: return ir.CreateFAdd(a, b);
    case Op::Sub: return ir.CreateFSub(a, b);
    case Op::Mul: return ir.CreateFMul(a, b);
    case Op::Div: return ir.CreateFDiv(a, b);
    case Op::Neg: return ir.CreateFNeg(a);
    case Op::Eq: return ir.CreateFCmpOEQ(a, b);
    case Op::Ne: return ir.CreateFCmpUNE(a, b);
    case Op::Lt: return ir.CreateFCmpOLT(a, b);
    case Op::Le: return ir.CreateFCmpOLE(a, b);
    case Op::Abs: return call(llvm::Intrinsic::fabs);
    case Op::Fma: return call(llvm::Intrinsic::fma);
    case Op::Sqrt: return call(llvm::Intrinsic::sqrt);
    case Op::Floor: return call(llvm::Intrinsic::floor);
    case Op::Ceil: return call(llvm::Intrinsic::ceil);
    case Op::Trunc: return call(llvm::Intrinsic::trunc);
    case Op::RoundEven: return call(llvm::Intrinsic::roundeven);
    case Op::CopySign: return call(llvm::Intrinsic::copysign);
    default: return emitFloatExtreme(ir, op, a, b);
  }
}
// clang-format on

llvm::Value* roundToBFloat16(IrBuilder& ir, llvm::Value* value) {
  llvm::Value* bits = ir.CreateBitCast(value, shapedLike(value, ir.getInt32Ty()));
  llvm::Value* half =
      ir.CreateAdd(ir.CreateAnd(ir.CreateLShr(bits, 16), 1), integerLike(bits, 0x7fff));  // Ties to even.
  llvm::Value* rounded = ir.CreateLShr(ir.CreateAdd(bits, half), 16);
  llvm::Value* result = ir.CreateSelect(ir.CreateFCmpUNO(value, value), integerLike(bits, 0x7fc0), rounded);
  return ir.CreateTrunc(result, shapedLike(value, ir.getInt16Ty()));
}

}  // namespace

llvm::Type* scalarType(llvm::LLVMContext& context, kernel::Type type) {
  return type == kernel::Type::Bool ? llvm::Type::getInt1Ty(context) : elementType(context, storageOf(type));
}

llvm::Type* elementType(llvm::LLVMContext& context, Storage storage) {
  if (storage == Storage::F32) return llvm::Type::getFloatTy(context);
  if (storage == Storage::F64) return llvm::Type::getDoubleTy(context);
  return llvm::Type::getIntNTy(context, 8 * bytesOf(storage));
}

llvm::Constant* emitConstant(llvm::LLVMContext& context, kernel::Type type, int64_t immediate) {
  llvm::Type* scalar = scalarType(context, type);
  if (isFloat(type)) return llvm::ConstantFP::get(scalar, std::bit_cast<double>(immediate));
  return llvm::ConstantInt::get(scalar, immediate, isInteger(type));
}

bool needsLibrary(Op op, kernel::Type type) {
  return isApproximate(op) || (op == Op::Rem && isFloat(type));
}

std::string libraryName(Op op, kernel::Type type) {
  return std::string(op == Op::Rem ? "fmod" : nameOf(op)) + (type == kernel::Type::F32 ? "f" : "");
}

llvm::Value* emitArithmetic(IrBuilder& ir, Op op, llvm::ArrayRef<llvm::Value*> operands, kernel::Type result,
                            int64_t immediate) {
  llvm::Value* first = operands.front();
  llvm::Type* type = shapedLike(first, scalarType(ir.getContext(), result));
  if (op == Op::Select) return ir.CreateSelect(first, operands[1], operands[2]);
  if (op == Op::Cast) return emitCast(ir, first, type);
  if (op == Op::Bitcast) return ir.CreateBitCast(first, type);
  if (op == Op::Narrow) {
    const auto storage = static_cast<Storage>(immediate);
    return fromStorage(ir, storage, toStorage(ir, storage, first));
  }
  if (first->getType()->isFPOrFPVectorTy()) return emitOnFloats(ir, op, operands);
  return emitOnIntegers(ir, op, first, operands.back());
}

llvm::Value* fromStorage(IrBuilder& ir, Storage storage, llvm::Value* element) {
  llvm::Type* type = shapedLike(element, scalarType(ir.getContext(), loadedType(storage)));
  switch (storage) {
    case Storage::U8:
      return ir.CreateZExt(element, type);
    case Storage::F16:
      return ir.CreateFPExt(ir.CreateBitCast(element, shapedLike(element, ir.getHalfTy())), type);
    case Storage::BF16:
      return ir.CreateBitCast(ir.CreateShl(ir.CreateZExt(element, shapedLike(element, ir.getInt32Ty())), 16), type);
    default:
      return emitCast(ir, element, type);
  }
}

llvm::Value* toStorage(IrBuilder& ir, Storage storage, llvm::Value* value) {
  llvm::Type* type = shapedLike(value, elementType(ir.getContext(), storage));
  if (storage == Storage::BF16) return roundToBFloat16(ir, value);
  if (storage == Storage::F16)
    return ir.CreateBitCast(ir.CreateFPTrunc(value, shapedLike(value, ir.getHalfTy())), type);
  return emitCast(ir, value, type);
}

}  // namespace cfopt::codegen

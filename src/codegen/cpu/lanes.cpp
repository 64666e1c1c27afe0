#include "codegen/cpu/lanes.h"

#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/PatternMatch.h>

namespace cfopt::codegen {
namespace {

using kernel::Op;
using kernel::Type;
namespace pattern = llvm::PatternMatch;

bool isAllOnes(const Wide& value) {
  return llvm::all_of(value, [](llvm::Value* part) { return pattern::match(part, pattern::m_AllOnes()); });
}

bool isZeroBits(const Wide& value) {
  return llvm::all_of(value, [](llvm::Value* part) { return pattern::match(part, pattern::m_Zero()); });
}

}  // namespace

Wide Lanes::eachPart(const std::function<llvm::Value*(int)>& make) const {
  Wide value;
  for (int part = 0; part < shape.parts; ++part) value.push_back(make(part));
  return value;
}

Wide Lanes::numbers() const {
  if (shape.isScalar()) return {ir.getInt32(0)};
  return eachPart([&](int part) {
    const auto numbers = llvm::seq<uint32_t>(part * shape.partLanes, (part + 1) * shape.partLanes);
    return llvm::ConstantDataVector::get(ir.getContext(), llvm::to_vector(numbers));
  });
}

Wide Lanes::spread(const Wide& value) const {
  if (varies(value)) return value;
  llvm::Value* scalar = value[0];
  if (scalar->getType()->isIntegerTy(1) && !shape.bitMasks)
    scalar = ir.CreateSExt(scalar, ir.getIntNTy(shape.laneBits));
  return Wide(shape.parts, ir.CreateVectorSplat(shape.partLanes, scalar));
}

Wide Lanes::zeroLike(const Wide& value) {
  return Wide(value.size(), llvm::Constant::getNullValue(value[0]->getType()));
}

Wide Lanes::apply(Op op, Type type, llvm::ArrayRef<Wide> operands) const {
  return apply(op, type, operands, isComparison(op) ? Type::Bool : type, 0);
}

Wide Lanes::apply(Op op, Type type, llvm::ArrayRef<Wide> operands, Type result, int64_t immediate) const {
  if (op == Op::Select) return select(operands[0], operands[1], operands[2]);
  const bool anyVaries = llvm::any_of(operands, varies);
  const bool convertsMasks = anyVaries && (op == Op::Cast || isComparison(op));
  Bundle alike;
  for (const Wide& operand : operands) alike.push_back(spreadIf(anyVaries, operand));
  Wide value;
  for (size_t part = 0; part < alike[0].size(); ++part) {
    llvm::SmallVector<llvm::Value*, 3> parts;
    for (const Wide& operand : alike) {
      parts.push_back(convertsMasks && type == Type::Bool ? toCondition(operand[part]) : operand[part]);
    }
    llvm::Value* computed = emitArithmetic(ir, op, parts, result, immediate);
    value.push_back(convertsMasks && result == Type::Bool ? toMask(computed) : computed);
  }
  return value;
}

Wide Lanes::cast(const Wide& value, Type from, Type to) const {
  return from == to ? value : apply(Op::Cast, from, {value}, to, 0);
}

Wide Lanes::select(const Wide& mask, const Wide& ifTrue, const Wide& ifFalse) const {
  if (isAllOnes(mask) && varies(ifTrue)) return ifTrue;
  if (!varies(mask) && !varies(ifTrue) && !varies(ifFalse)) return {ir.CreateSelect(mask[0], ifTrue[0], ifFalse[0])};
  const Wide masks = spread(mask), first = spread(ifTrue), second = spread(ifFalse);
  llvm::Type* type = first[0]->getType();
  const bool clears =
      !shape.bitMasks && static_cast<int>(type->getScalarSizeInBits()) == shape.laneBits && isZeroBits(second);
  return eachPart([&](int part) {
    if (!clears) return ir.CreateSelect(toCondition(masks[part]), first[part], second[part]);
    return ir.CreateBitCast(ir.CreateAnd(ir.CreateBitCast(first[part], masks[part]->getType()), masks[part]), type);
  });
}

Wide Lanes::addWhere(const Wide& mask, const Wide& value, const Wide& step) const {
  const Wide masks = spread(mask), values = spread(value), steps = spread(step);
  if (masks[0]->getType() == values[0]->getType() && pattern::match(step[0], pattern::m_One()) && !varies(step)) {
    return eachPart([&](int part) { return ir.CreateSub(values[part], masks[part]); });
  }
  const Wide taken = select(masks, steps, zeroLike(steps));
  return eachPart([&](int part) { return ir.CreateAdd(values[part], taken[part]); });
}

llvm::Value* Lanes::reduce(Op op, Type type, const Wide& value) const {
  if (!varies(value)) return value[0];
  if (type == Type::Bool) return op == Op::Or ? any(value) : ir.CreateNot(any(negation(value)));
  llvm::Value* total = value[0];
  for (llvm::Value* part : llvm::drop_begin(value)) total = emitArithmetic(ir, op, {total, part}, type, 0);
  for (unsigned half = shape.partLanes / 2; half > 0; half /= 2) {
    llvm::Value* lower = ir.CreateShuffleVector(total, llvm::createSequentialMask(0, half, 0));
    llvm::Value* upper = ir.CreateShuffleVector(total, llvm::createSequentialMask(half, half, 0));
    total = emitArithmetic(ir, op, {lower, upper}, type, 0);
  }
  return ir.CreateExtractElement(total, uint64_t{0});
}

Wide Lanes::both(const Wide& a, const Wide& b) const {
  if (isAllOnes(a) && (varies(b) || !varies(a))) return b;
  if (isAllOnes(b) && (varies(a) || !varies(b))) return a;
  return apply(Op::And, Type::Bool, {a, b});
}

llvm::Value* Lanes::any(const Wide& mask) const {
  if (!varies(mask)) return mask[0];
  return isAllOnes(mask) ? ir.getTrue() : ir.CreateIsNotNull(partBits(ir.CreateOr(mask)));
}

llvm::Value* Lanes::partBits(llvm::Value* part) const {
  return ir.CreateZExt(ir.CreateBitCast(toCondition(part), ir.getIntNTy(shape.partLanes)), ir.getInt64Ty());
}

llvm::Value* Lanes::bits(const Wide& mask) const {
  const Wide masks = spread(mask);
  return ir.CreateOr(
      eachPart([&](int part) { return ir.CreateShl(partBits(masks[part]), int64_t{part} * shape.partLanes); }));
}

llvm::Value* Lanes::count(const Wide& mask) const {
  llvm::Value* total = ir.getInt64(0);
  for (llvm::Value* part : spread(mask)) {
    total = ir.CreateAdd(ir.CreateUnaryIntrinsic(llvm::Intrinsic::ctpop, partBits(part)), total);
  }
  return total;
}

llvm::Value* Lanes::toCondition(llvm::Value* part) const {
  if (shape.bitMasks) return part;
  // Vectors of i1 must not cross blocks, where they would be packed into narrow integers.
  const auto* widened = llvm::dyn_cast<llvm::SExtInst>(part);
  if (widened != nullptr && widened->getParent() == ir.GetInsertBlock()) return widened->getOperand(0);
  return ir.CreateIsNeg(part);
}

llvm::Value* Lanes::toMask(llvm::Value* condition) const {
  return shape.bitMasks ? condition : ir.CreateSExt(condition, partType(ir.getIntNTy(shape.laneBits)));
}

Wide Lanes::loadRow(llvm::Type* element, llvm::Value* row) const {
  return eachPart([&](int part) {
    return ir.CreateAlignedLoad(partType(element), ir.CreateConstGEP1_64(element, row, int64_t{part} * shape.partLanes),
                                llvm::Align(1));
  });
}

void Lanes::storeRow(const Wide& value, llvm::Value* row) const {
  llvm::Type* element = value[0]->getType()->getScalarType();
  for (int part = 0; part < std::ssize(value); ++part) {
    ir.CreateAlignedStore(value[part], ir.CreateConstGEP1_64(element, row, int64_t{part} * shape.partLanes),
                          llvm::Align(1));
  }
}

}  // namespace cfopt::codegen

// Values and masks across the lanes of a thread. Everything here takes uniform and varying values alike.
#pragma once

#include "codegen/cpu/plan.h"
#include "codegen/flow.h"

namespace cfopt::codegen {

inline bool varies(const Wide& value) {
  return value[0]->getType()->isVectorTy();
}

class Lanes {
 public:
  Lanes(IrBuilder& builder, const Shape& laneShape) : ir(builder), shape(laneShape) {}

  llvm::VectorType* partType(llvm::Type* element) const { return llvm::FixedVectorType::get(element, shape.partLanes); }
  /// The integer type that is as wide as a lane.
  kernel::Type laneInteger() const { return shape.laneBits == 64 ? kernel::Type::I64 : kernel::Type::I32; }
  Wide integer(kernel::Type type, int64_t value) const { return {emitConstant(ir.getContext(), type, value)}; }
  /// One result of `make` for each part.
  Wide eachPart(const std::function<llvm::Value*(int part)>& make) const;
  /// 0, 1, 2 and so on, as I32.
  Wide numbers() const;

  /// `value` in every lane, if it is uniform.
  Wide spread(const Wide& value) const;
  Wide spreadIf(bool wanted, const Wide& value) const { return wanted ? spread(value) : value; }
  static Wide zeroLike(const Wide& value);

  /// A pure operation on operands of `type`, or for a Select on choices of that type.
  Wide apply(kernel::Op op, kernel::Type type, llvm::ArrayRef<Wide> operands) const;
  Wide apply(kernel::Op op, kernel::Type type, llvm::ArrayRef<Wide> operands, kernel::Type result,
             int64_t immediate) const;
  Wide cast(const Wide& value, kernel::Type from, kernel::Type to) const;
  Wide select(const Wide& mask, const Wide& ifTrue, const Wide& ifFalse) const;
  /// `value + step` where `mask` holds.
  Wide addWhere(const Wide& mask, const Wide& value, const Wide& step) const;

  /// Combines the lanes of `value` by Add, Min or Max, or of a mask by And or Or, in a fixed order. A uniform value
  /// is taken as one lane.
  llvm::Value* reduce(kernel::Op op, kernel::Type type, const Wide& value) const;

  Wide both(const Wide& a, const Wide& b) const;
  Wide negation(const Wide& mask) const { return apply(kernel::Op::Not, kernel::Type::Bool, {mask}); }
  llvm::Value* any(const Wide& mask) const;
  /// An i64 with a bit for each lane.
  llvm::Value* bits(const Wide& mask) const;
  llvm::Value* partBits(llvm::Value* part) const;
  /// An i64.
  llvm::Value* count(const Wide& mask) const;

  /// Between one part of a mask and a vector of i1.
  llvm::Value* toCondition(llvm::Value* part) const;
  llvm::Value* toMask(llvm::Value* condition) const;

  /// A row holds one `element` for each lane.
  Wide loadRow(llvm::Type* element, llvm::Value* row) const;
  void storeRow(const Wide& value, llvm::Value* row) const;

  IrBuilder& ir;
  const Shape shape;
};

}  // namespace cfopt::codegen

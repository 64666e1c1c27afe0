#include "codegen/cpu/vectoriser.h"

#include "codegen/cpu/math/expand.h"

namespace cfopt::codegen {

using kernel::Instruction;
using kernel::Op;
using kernel::Type;

namespace {

/// Whether `first` is in `block` itself, before `second`, which is.
bool precedes(const Instruction* first, const Instruction* second, const kernel::Block& block) {
  return !std::less()(first, block.instructions.data()) && std::less()(first, second);
}

}  // namespace

Vectoriser::Vectoriser(const kernel::BatchFacts& facts, Lanes& lanes, Frame& frame, Memory& memory)
    : kernel_(facts.kernel),
      facts_(facts),
      lanes_(lanes),
      ir_(lanes.ir),
      frame_(frame),
      memory_(memory),
      values_(kernel_.types.size()),
      sinceDivergence_{&kernel_.body} {}

void Vectoriser::setSamples(const Samples& samples, const Wide& mask) {
  samples_ = samples;
  mask_ = mask;
}

void Vectoriser::leaveInMemory(kernel::Value value) {
  llvm::Value* scalar = values_[value][0];
  ir_.CreateStore(scalar, inMemory_[value] = emitLocal(ir_, scalar->getType(), "table"), /*isVolatile=*/true);
}

void Vectoriser::emit(const Instruction& instruction) {
  if (isPure(instruction.op)) return emitPure(instruction);
  if (isAccess(instruction)) return emitAccess(instruction);
  if (instruction.op == Op::Check) return emitCheck(instruction);
  if (instruction.op == Op::Highest) {
    const Wide numbers = values_[instruction.operands[0]];
    const Wide live = varies(numbers) ? lanes_.select(mask_, numbers, lanes_.integer(Type::I64, INT64_MIN)) : numbers;
    values_[instruction.results[0]] = {lanes_.reduce(Op::Max, Type::I64, live)};
    return;
  }
  if (const auto elements = facts_.elementLoops.find(&instruction); elements != facts_.elementLoops.end())
    return emitElementLoop(instruction, elements->second);
  if (instruction.op == Op::Loop) return emitLoop(instruction);
  return isVarying(instruction.operands[0]) ? emitMaskedBranch(instruction) : emitBranch(instruction);
}

Bundle Vectoriser::emitBlock(const kernel::Block& block, const Wide& mask, bool diverges) {
  const Wide outerMask = mask_;
  mask_ = mask;
  const std::vector<const kernel::Block*> outerBlocks = sinceDivergence_;
  if (diverges) sinceDivergence_.clear();
  sinceDivergence_.push_back(&block);
  for (const Instruction& instruction : block.instructions) emit(instruction);
  sinceDivergence_ = outerBlocks;
  mask_ = outerMask;
  return valuesOf(block.yields);
}

Bundle Vectoriser::valuesOf(std::span<const kernel::Value> values) const {
  Bundle bundle;
  for (const kernel::Value value : values) bundle.push_back(values_[value]);
  return bundle;
}

Bundle Vectoriser::shapedLike(const std::vector<kernel::Value>& models, Bundle values) const {
  for (const auto& [model, value] : llvm::zip_equal(models, values)) value = lanes_.spreadIf(isVarying(model), value);
  return values;
}

void Vectoriser::emitPure(const Instruction& instruction) {
  const Type type = kernel_.types[instruction.results[0]];
  Bundle operands = valuesOf(instruction.operands);
  for (const auto& [value, operand] : llvm::zip_equal(instruction.operands, operands)) {
    const auto place = inMemory_.find(value);
    // Volatile, or LLVM would broadcast it once and spill the whole vector.
    if (place != inMemory_.end()) operand = {ir_.CreateLoad(operand[0]->getType(), place->second, /*isVolatile=*/true)};
  }
  Wide& result = values_[instruction.results[0]];
  if (instruction.op == Op::Constant) {
    result = {emitConstant(ir_.getContext(), type, instruction.immediate)};
  } else if (needsLibrary(instruction.op, type)) {
    result = frame_.callLibrary(instruction.op, type, operands, mask_);
  } else if (const auto step = maskedSteps_.find(&instruction); step != maskedSteps_.end()) {
    result = lanes_.addWhere(mask_, operands[step->second], operands[1 - step->second]);
  } else {
    result =
        lanes_.apply(instruction.op, kernel_.types[instruction.operands.back()], operands, type, instruction.immediate);
  }
  // LLVM folds the arithmetic on an offset into an address only if it knows that nothing overflows.
  auto* arithmetic = llvm::dyn_cast<llvm::BinaryOperator>(result[0]);
  const bool isOffset =
      type == Type::I32 && (instruction.op == Op::Add || instruction.op == Op::Mul) && !varies(result);
  const auto isSmall = [&](kernel::Value value) { return facts_.ranges.of(value).within(0, INT32_MAX / 2); };
  if (arithmetic != nullptr && isOffset && isSmall(instruction.results[0]) &&
      llvm::all_of(instruction.operands, isSmall) && llvm::isa<llvm::OverflowingBinaryOperator>(arithmetic)) {
    arithmetic->setHasNoSignedWrap();
    arithmetic->setHasNoUnsignedWrap();
  }
}

void Vectoriser::emitAccess(const Instruction& access) {
  if (access.op == Op::Store) return emitStore(access);
  const int buffer = bufferOf(access);
  const Wide offset = values_[access.operands[0]];
  const kernel::Value result = access.results[0];
  if (kernel_.buffers[buffer].size == 0) {  // It is only read by a sample that has failed.
    values_[result] = lanes_.spreadIf(isVarying(result), lanes_.integer(kernel_.types[result], 0));
  } else if (llvm::Value* start = startOfRun(access)) {
    values_[result] = memory_.loadRun(buffer, start, samples_, mask_);
  } else {
    values_[result] = memory_.load(buffer, offset, samples_, mask_);
  }
}

/// The Mul or Fma whose product `store` adds to the element, if that is all that it does.
const Instruction* Vectoriser::productAddedBy(const Instruction& store) const {
  const kernel::Definitions& definitions = facts_.definitions;
  const bool isSum = kernel_.buffers[bufferOf(store)].role == kernel::Buffer::Role::Sum;
  const Instruction* product = definitions.as(isSum ? Op::Mul : Op::Fma, store.operands[1]);
  // A refill carries a product from before its loop along, but not the factors.
  if (product == nullptr || (facts_.packedLoop != nullptr && precedes(product, facts_.packedLoop, kernel_.body)))
    return nullptr;
  if (isSum) return product;
  const Instruction* load = definitions.as(Op::Load, product->operands[2]);
  if (load == nullptr || bufferOf(*load) != bufferOf(store) || load->operands[0] != store.operands[0]) return nullptr;
  // Since a load in this block, nothing can have changed the dead lanes.
  return precedes(load, &store, *sinceDivergence_.back()) ? product : nullptr;
}

void Vectoriser::emitStore(const Instruction& store) {
  const int buffer = bufferOf(store);
  const Wide offset = values_[store.operands[0]], value = values_[store.operands[1]];
  if (llvm::Value* start = startOfRun(store)) return memory_.storeRun(buffer, start, value, samples_, mask_);
  const bool keepsDeadLanes = !llvm::is_contained(sinceDivergence_, facts_.uniformity.homeOf(buffer));
  const bool isSum = kernel_.buffers[buffer].role == kernel::Buffer::Role::Sum;
  const bool isRow = memory_.layoutOf(buffer).place == Layout::Place::Rows && !varies(offset);
  if (const Instruction* product = isRow && (isSum || keepsDeadLanes) ? productAddedBy(store) : nullptr) {
    // A row of an outer product shares a factor, so masking the factors costs less than masking each element.
    const Type type = kernel_.types[store.operands[1]];
    const Wide left = lanes_.spread(values_[product->operands[0]]),
               right = lanes_.spread(values_[product->operands[1]]);
    const Wide negativeZero{llvm::ConstantFP::getNegativeZero(left[0]->getType()->getScalarType())};
    const Wide old = isSum ? memory_.load(buffer, offset, samples_, mask_) : values_[product->operands[2]];
    const Wide total = lanes_.apply(
        Op::Fma, type,
        {lanes_.select(mask_, left, negativeZero), lanes_.select(mask_, right, Lanes::zeroLike(right)), old});
    return memory_.store(buffer, offset, total, samples_, mask_, /*keepsDeadLanes=*/false);
  }
  isSum ? memory_.add(buffer, offset, value, samples_, mask_, lanes_.shape.holdsOneSample() && !trips_)
        : memory_.store(buffer, offset, value, samples_, mask_, keepsDeadLanes);
}

void Vectoriser::emitCheck(const Instruction& check) {
  const Wide failed = lanes_.both(mask_, lanes_.negation(values_[check.operands[0]]));
  const auto report = [&] {
    const Wide ids = lanes_.select(failed, samples_.ids, lanes_.integer(Type::I32, INT32_MAX));
    frame_.lowerStop(ir_.CreateSExt(lanes_.reduce(Op::Min, Type::I32, ids), ir_.getInt64Ty()));
  };
  emitIf(ir_, lanes_.any(failed), "failed", report, Odds::Rare);
}

void Vectoriser::emitBranch(const Instruction& branch) {
  const auto side = [&](int which) {
    return shapedLike(branch.results, emitBlock(branch.blocks[which], mask_, false));
  };
  const Bundle results = emitIfElse(
      ir_, values_[branch.operands[0]][0], "then", [&] { return side(0); }, [&] { return side(1); },
      isRarePath(branch.blocks[0]) ? Odds::Rare : Odds::Even);
  for (const auto& [result, value] : llvm::zip_equal(branch.results, results)) values_[result] = value;
}

// Each side that runs blends its lanes into the results. An empty side goes first, since it needs no blend.
void Vectoriser::emitMaskedBranch(const Instruction& branch) {
  const Wide condition = values_[branch.operands[0]];
  const int firstSide = branch.blocks[1].instructions.empty() ? 1 : 0;
  Bundle results;
  for (const kernel::Value result : branch.results)
    results.push_back(lanes_.spread(lanes_.integer(kernel_.types[result], 0)));
  for (const int which : {firstSide, 1 - firstSide}) {
    const kernel::Block& side = branch.blocks[which];
    if (side.instructions.empty() && which == firstSide) {
      results = shapedLike(branch.results, valuesOf(side.yields));
      continue;
    }
    const Wide takers = lanes_.both(mask_, which == 0 ? condition : lanes_.negation(condition));
    const auto run = [&] {
      Bundle yields = shapedLike(branch.results, emitBlock(side, takers, true));
      for (size_t i = 0; which != firstSide && i < yields.size(); ++i)
        yields[i] = lanes_.select(takers, yields[i], results[i]);
      return yields;
    };
    const Odds odds = isRarePath(side) ? Odds::Rare : Odds::Even;
    results = emitIfElse(ir_, lanes_.any(takers), which == 0 ? "then" : "else", run, [&] { return results; }, odds);
  }
  for (const auto& [result, value] : llvm::zip_equal(branch.results, results)) values_[result] = value;
}

}  // namespace cfopt::codegen

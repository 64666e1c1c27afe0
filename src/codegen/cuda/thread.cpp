#include "codegen/cuda/thread.h"

#include <llvm/IR/Module.h>

#include "kernel/rewriter.h"

namespace cfopt::codegen {
namespace {

constexpr int64_t kTripsBetweenLooks = 1024;

}  // namespace

using kernel::Instruction;
using kernel::Op;

ThreadEmitter::ThreadEmitter(IrBuilder& ir, const DevicePlan& plan, BlockEmitter& block, DeviceBuffers& buffers)
    : ir_(ir),
      plan_(plan),
      kernel_(plan.kernel),
      facts_(kernel_),
      block_(block),
      buffers_(buffers),
      function_(*ir.GetInsertBlock()->getParent()),
      values_(kernel_.types.size()) {}

void ThreadEmitter::setSample(llvm::Value* sample, llvm::BasicBlock* givenUp) {
  sample_ = sample;
  givenUp_ = givenUp;
}

llvm::Value* ThreadEmitter::counter(DeviceCounter which) {
  return ir_.CreateConstGEP1_32(ir_.getInt64Ty(), function_.getArg(kCounters), which);
}

void ThreadEmitter::giveUpIf(llvm::Value* condition, const std::function<void()>& beforehand) {
  auto* leave = llvm::BasicBlock::Create(ir_.getContext(), "leave", &function_);
  auto* stay = llvm::BasicBlock::Create(ir_.getContext(), "stay", &function_);
  ir_.CreateCondBr(condition, leave, stay);
  ir_.SetInsertPoint(leave);
  beforehand();
  ir_.CreateBr(givenUp_);
  ir_.SetInsertPoint(stay);
}

// The samples that this thread would go on to are all higher, so they no longer matter.
void ThreadEmitter::failIf(llvm::Value* condition) {
  if (spread_ != nullptr) {
    ir_.CreateStore(ir_.CreateOr(ir_.CreateLoad(ir_.getInt1Ty(), hasFailed_), condition), hasFailed_);
    return;
  }
  giveUpIf(condition, [&] {
    ir_.CreateAtomicRMW(llvm::AtomicRMWInst::UMin, counter(kLowestFailure), sample_, llvm::Align(8),
                        llvm::AtomicOrdering::Monotonic);
  });
}

llvm::Value* ThreadEmitter::valueOf(kernel::Value value) {
  const auto place = inMemory_.find(value);
  if (place == inMemory_.end()) return values_[value];
  // Volatile, or LLVM would hoist all of them out of the loops, and ptxas would spill.
  return ir_.CreateLoad(scalarType(ir_.getContext(), kernel_.types[value]), place->second, /*isVolatile=*/true);
}

Bundle ThreadEmitter::valuesOf(std::span<const kernel::Value> values) {
  Bundle bundle;
  for (const kernel::Value value : values) bundle.push_back({valueOf(value)});
  return bundle;
}

void ThreadEmitter::bindAll(std::span<const kernel::Value> values, std::span<const Wide> replacements) {
  for (const auto& [value, replacement] : llvm::zip_equal(values, replacements)) bind(value, replacement[0]);
}

Bundle ThreadEmitter::emitBlock(const kernel::Block& block) {
  for (const Instruction& instruction : block.instructions) emit(instruction);
  return valuesOf(block.yields);
}

void ThreadEmitter::emit(const Instruction& instruction) {
  if (isPure(instruction.op)) return bind(instruction.results[0], emitPure(instruction));
  if (const auto& spreading = plan_.spreading) {
    if (spreading->barriers.contains(&instruction)) block_.barrier();
    if (spreading->loops.contains(&instruction)) return emitSpreadLoop(spreading->loops.at(&instruction));
  }
  if (instruction.op == Op::Store) return emitStore(instruction);
  if (instruction.op == Op::Load)
    return bind(instruction.results[0],
                buffers_.load(bufferOf(instruction), sample_, valueOf(instruction.operands[0])));
  if (instruction.op == Op::Loop)
    return bindResults(instruction, emitTrips(instruction, startLoop(instruction), std::nullopt));
  if (instruction.op == Op::Highest) return bind(instruction.results[0], valueOf(instruction.operands[0]));
  llvm::Value* condition = valueOf(instruction.operands[0]);
  if (instruction.op == Op::If) {
    const auto side = [&](int which) { return emitBlock(instruction.blocks[which]); };
    return bindAll(instruction.results,
                   emitIfElse(ir_, condition, "then", [&] { return side(0); }, [&] { return side(1); }));
  }
  failIf(ir_.CreateNot(condition));
}

llvm::Value* ThreadEmitter::emitPure(const Instruction& instruction) {
  const kernel::Type type = kernel_.types[instruction.results[0]];
  if (instruction.op == Op::Constant) return emitConstant(ir_.getContext(), type, instruction.immediate);
  std::vector<llvm::Value*> operands;
  operands.reserve(instruction.operands.size());
  for (const kernel::Value operand : instruction.operands) operands.push_back(valueOf(operand));
  if (!needsLibrary(instruction.op, type))
    return emitArithmetic(ir_, instruction.op, operands, type, instruction.immediate);
  llvm::Type* real = operands[0]->getType();
  auto* signature = llvm::FunctionType::get(real, std::vector(operands.size(), real), false);
  return ir_.CreateCall(
      function_.getParent()->getOrInsertFunction("__nv_" + libraryName(instruction.op, type), signature), operands);
}

void ThreadEmitter::emitStore(const Instruction& store) {
  const int buffer = bufferOf(store);
  llvm::Value *offset = valueOf(store.operands[0]), *value = valueOf(store.operands[1]);
  const bool isCrowded = !plan_.spreading || (spread_ != nullptr && spread_->crowdedSums.contains(buffer));
  const auto write = [&] { buffers_.store(buffer, sample_, offset, value, isCrowded); };
  const bool isOneForAll = plan_.spreading && spread_ == nullptr && !DevicePlan::belongsToThread(plan_.spaces[buffer]);
  isOneForAll ? block_.inFirstThread(write) : write();
}

Bundle ThreadEmitter::emitSpreadTrip(const SpreadLoop& spread, llvm::Value* number, const Bundle& carries) {
  int64_t inner = spread.trips;
  for (const Instruction* loop : spread.nest) {
    const kernel::Block& body = loop->blocks[0];
    inner /= *facts_.definitions.fixedTrips(*loop);
    bind(body.parameters[0], ir_.CreateZExt(ir_.CreateUDiv(number, ir_.getInt32(inner)), ir_.getInt64Ty()));
    if (loop == spread.nest.back()) break;
    number = ir_.CreateURem(number, ir_.getInt32(inner));
    for (const Instruction& leading : llvm::drop_end(body.instructions)) emit(leading);
  }
  const kernel::Block& body = spread.nest.back()->blocks[0];
  bindAll(kernel::after(1, body.parameters), carries);
  const Bundle yields = emitBlock(body);
  return {yields.begin() + 1, yields.end()};
}

// Each thread has its own total for each carry.
void ThreadEmitter::emitSpreadLoop(const SpreadLoop& spread) {
  const Instruction& loop = *spread.nest.front();
  const Bundle initial = valuesOf(kernel::after(2, loop.operands));
  Bundle own = initial;
  for (const auto& [op, start] : llvm::zip_equal(spread.reductions, own)) {
    llvm::Type* type = start[0]->getType();
    const unsigned add = type->isFloatingPointTy() ? llvm::Instruction::FAdd : llvm::Instruction::Add;
    if (op == Op::Add) start[0] = llvm::ConstantExpr::getBinOpIdentity(add, type);
  }
  if (spread.checks) ir_.CreateStore(ir_.getFalse(), hasFailed_ = emitLocal(ir_, ir_.getInt1Ty(), "failed"));
  spread_ = &spread;
  own = block_.deal(spread.trips, own, [&](llvm::Value* number, const Bundle& carries) {
    return emitSpreadTrip(spread, number, carries);
  });
  spread_ = nullptr;

  std::vector<BlockEmitter::Term> terms;
  for (const auto& [op, result, part] : llvm::zip_equal(spread.reductions, loop.results, own))
    terms.push_back({op, kernel_.types[result], part[0]});
  if (spread.checks) terms.push_back({Op::Or, kernel::Type::Bool, ir_.CreateLoad(ir_.getInt1Ty(), hasFailed_)});
  const std::vector<llvm::Value*> totals = block_.reduce(terms);
  for (const auto& [result, term, start, total] : llvm::zip(loop.results, terms, initial, totals))
    bind(result, term.op == Op::Add ? emitArithmetic(ir_, Op::Add, {start[0], total}, term.type) : total);
  if (spread.checks) failIf(totals.back());
}

Bundle ThreadEmitter::startLoop(const Instruction& loop) {
  Bundle state = valuesOf(loop.operands);
  state[0][0] = ir_.CreateAnd(ir_.CreateICmpSGT(state[0][0], ir_.getInt64(0)), state[1][0]);
  state[1][0] = ir_.getIntN(facts_.ranges.of(loop.operands[0]).fitsI32() ? 32 : 64, 0);
  return state;
}

Bundle ThreadEmitter::emitTrips(const Instruction& loop, const Bundle& state, std::optional<int64_t> limit) {
  const kernel::Block& body = loop.blocks[0];
  const auto isOpen = [&](const Instruction& inner) {
    return inner.op == Op::Loop && facts_.ranges.mostTrips(inner) > kTripsBetweenLooks;
  };
  const auto trip = [&](Bundle& next) {
    llvm::Value *index = next[1][0], *count = ir_.CreateAdd(next.back()[0], ir_.getInt32(1));
    bind(body.parameters[0], ir_.CreateZExt(index, ir_.getInt64Ty()));
    bindAll(kernel::after(1, body.parameters), std::span(next).subspan(2, loop.results.size()));
    if (plan_.checks && sample_ != nullptr && spread_ == nullptr && isOpen(loop)) giveUpIfAbandoned(index);
    const Bundle yields = emitBlock(body);
    std::copy(yields.begin() + 1, yields.end(), next.begin() + 2);
    next.back()[0] = count;
    next[1][0] = index = ir_.CreateNUWAdd(index, llvm::ConstantInt::get(index->getType(), 1));
    llvm::Value* again = yields[0][0];
    if (facts_.definitions.integerOf(loop.operands[0]) != kernel::kUnboundedTrips) {
      again =
          ir_.CreateAnd(again, ir_.CreateICmpSLT(index, ir_.CreateTrunc(valueOf(loop.operands[0]), index->getType())));
    }
    next[0][0] = again;
    return limit ? ir_.CreateAnd(again, ir_.CreateICmpSLT(count, ir_.getInt32(*limit))) : again;
  };
  const auto run = [&] {
    Bundle counted = state;
    counted.push_back({ir_.getInt32(0)});
    counted = emitDoWhile(ir_, "trip", counted, trip);
    counted.pop_back();
    return counted;
  };
  return emitIfElse(ir_, state[0][0], "enter", run, [&] { return state; });
}

void ThreadEmitter::bindResults(const Instruction& loop, const Bundle& state) {
  bindAll(loop.results, std::span(state).subspan(2));
}

// A sample after one that failed would never have run, so it must not keep the launch from ending.
void ThreadEmitter::giveUpIfAbandoned(llvm::Value* index) {
  llvm::Value* isDue = ir_.CreateIsNull(ir_.CreateAnd(ir_.CreateNot(index), kTripsBetweenLooks - 1));
  const auto look = [&] {
    llvm::Value* lowest = ir_.CreateLoad(ir_.getInt64Ty(), counter(kLowestFailure), /*isVolatile=*/true);
    llvm::Value* isAbandoned = ir_.CreateICmpUGT(sample_, lowest);
    // The threads of one sample may have seen different numbers.
    giveUpIf(plan_.spreading ? block_.reduce({{Op::Or, kernel::Type::Bool, isAbandoned}})[0] : isAbandoned);
  };
  emitIf(ir_, isDue, "look", look, Odds::Rare);
}

}  // namespace cfopt::codegen

// The part of Vectoriser that emits loops.
#include "codegen/cpu/vectoriser.h"
#include "kernel/rewriter.h"

namespace cfopt::codegen {
namespace {

constexpr int kDeepestProductSearch = 4;

}  // namespace

using kernel::Instruction;
using kernel::Op;
using kernel::Type;

Bundle LoopState::flatten() const {
  Bundle flat{live, tripsDone};
  llvm::append_range(flat, carried);
  llvm::append_range(flat, kept);
  return flat;
}

Bundle::const_iterator LoopState::unflatten(const Bundle& flat) {
  auto next = flat.begin();
  live = *next++;
  tripsDone = *next++;
  for (Wide& value : llvm::concat<Wide>(carried, kept)) value = *next++;
  return next;
}

double Vectoriser::longestRun(const kernel::Block& block) const {
  double total = 1;
  for (const Instruction& instruction : block.instructions) {
    const double trips = instruction.op == Op::Loop ? static_cast<double>(facts_.ranges.mostTrips(instruction)) : 1;
    total += facts_.costs.ofItself(instruction);
    for (const kernel::Block& inner : instruction.blocks) total += trips * longestRun(inner);
  }
  return std::min<double>(total, Frame::kPollPeriod);
}

bool Vectoriser::mayRunLong(const Instruction& loop) const {
  return static_cast<double>(facts_.ranges.mostTrips(loop)) * longestRun(loop.blocks[0]) >= Frame::kPollPeriod;
}

LoopState Vectoriser::startLoop(const Instruction& loop, bool isPacked) {
  const std::vector<kernel::Value> parameters = kernel::after(1, loop.blocks[0].parameters);
  const Bundle initial = valuesOf(kernel::after(2, loop.operands));
  const Wide hasTrips = lanes_.apply(Op::Lt, Type::I64, {lanes_.integer(Type::I64, 0), values_[loop.operands[0]]});
  LoopState state{.live = lanes_.both(values_[loop.operands[1]], hasTrips),
                  .tripsDone = lanes_.integer(Type::I64, 0),
                  .carried = shapedLike(parameters, initial),
                  .kept = Bundle(initial.size())};
  if (diverges(loop)) state.live = lanes_.spread(lanes_.both(mask_, state.live));
  if (isPacked) {
    const bool isShort = facts_.ranges.mostTrips(loop) <= INT32_MAX / 2;
    state.tripsDone = lanes_.spread(lanes_.integer(isShort ? Type::I32 : Type::I64, 0));
  }
  for (size_t i = 0; i < initial.size(); ++i) {
    if (diverges(loop) && !isVarying(parameters[i]) && facts_.definitions.useCount(loop.results[i]) > 0) {
      state.kept[i] = lanes_.spread(initial[i]);
    }
  }
  return state;
}

void Vectoriser::bindResults(const Instruction& loop, const LoopState& state) {
  for (size_t i = 0; i < loop.results.size(); ++i) {
    values_[loop.results[i]] = state.kept[i].empty() ? state.carried[i] : state.kept[i];
  }
}

// With its one test it is a single block, in which LLVM keeps each carry in one register.
LoopState Vectoriser::emitFixedTrips(const Instruction& loop, LoopState state, int64_t trips) {
  const auto trip = [&](Bundle& flat) {
    llvm::Value* index = flat.back()[0];
    values_[loop.blocks[0].parameters[0]] = {index};
    state.carried.assign(flat.begin(), flat.end() - 1);
    emitTrip(loop, state);
    flat = state.carried;
    flat.push_back({ir_.CreateNSWAdd(index, ir_.getInt64(1))});
    return ir_.CreateICmpSLT(flat.back()[0], ir_.getInt64(trips));
  };
  Bundle initial = state.carried;
  initial.push_back({ir_.getInt64(0)});
  emitDoWhile(ir_, "element", initial, trip, Odds::Likely);
  return state;
}

void Vectoriser::emitLoop(const Instruction& loop) {
  LoopState state = startLoop(loop, false);
  if (const auto trips = facts_.definitions.fixedTrips(loop); trips > 0 && !mayRunLong(loop))
    return bindResults(loop, emitFixedTrips(loop, std::move(state), *trips));
  const Bundle initial = state.flatten();
  const auto round = [&](Bundle& flat) {
    state.unflatten(flat);
    state = emitRound(loop, state, nullptr);
    flat = state.flatten();
    return lanes_.any(state.live);
  };
  const auto run = [&] {
    if (mayRunLong(loop)) return emitDoWhile(ir_, "round", initial, round);
    Bundle flat = initial;
    round(flat);
    return flat;
  };
  state.unflatten(emitIfElse(ir_, lanes_.any(state.live), "enter", run, [&] { return Bundle(initial); }, Odds::Likely));
  bindResults(loop, state);
}

LoopState Vectoriser::emitRound(const Instruction& loop, LoopState state, llvm::Value* toleratedWaste) {
  const kernel::Block& body = loop.blocks[0];
  const bool polls = mayRunLong(loop);
  // With a loop inside that may run long, a round is one trip.
  const int64_t roundTrips =
      polls ? static_cast<int64_t>(Frame::kPollPeriod / longestRun(body)) : facts_.ranges.mostTrips(loop);
  const Type doneType = state.tripsDone[0]->getType()->isIntOrIntVectorTy(32) ? Type::I32 : Type::I64;
  const Type counterType = lanes_.laneInteger();

  // The trips that are left: a bound on the round if all lanes have one limit, and else a budget for each lane.
  const bool isCounted = facts_.definitions.integerOf(loop.operands[0]) != kernel::kUnboundedTrips;
  const Wide tripsDone = state.tripsDone, trips = values_[loop.operands[0]];
  llvm::Value* limit = ir_.getInt64(roundTrips);
  Wide budget;
  const Type type = facts_.ranges.of(loop.operands[0]).fitsI32() && varies(tripsDone) ? doneType : Type::I64;
  if (isCounted) {
    Wide left =
        lanes_.apply(Op::Sub, type, {lanes_.cast(trips, Type::I64, type), lanes_.cast(tripsDone, doneType, type)});
    if (!varies(left) || type == Type::I64)
      left = lanes_.apply(Op::Min, type, {left, lanes_.integer(type, roundTrips + 1)});
    if (varies(left) && !varies(trips)) {
      llvm::Value* least =
          lanes_.reduce(Op::Min, type, lanes_.select(state.live, left, lanes_.integer(type, roundTrips)));
      limit = ir_.CreateBinaryIntrinsic(llvm::Intrinsic::smin, ir_.CreateSExt(least, ir_.getInt64Ty()), limit);
    } else if (varies(left)) {
      budget = lanes_.cast(left, type, counterType);
    } else {
      limit = ir_.CreateBinaryIntrinsic(llvm::Intrinsic::smin, left[0], limit);
    }
  }

  Bundle flat = state.flatten();
  const size_t counters = flat.size();
  // The trips of this round as a scalar and as a vector, and the waste that is left.
  flat.insert(flat.end(), {{ir_.getInt64(0)}, {}, {}});
  const bool needsVectorCount =
      !budget.empty() || (varies(tripsDone) && facts_.definitions.useCount(body.parameters[0]) > 0);
  if (needsVectorCount) flat[counters + 1] = {lanes_.spread(lanes_.integer(counterType, 0))[0]};
  if (toleratedWaste != nullptr) flat[counters + 2] = {toleratedWaste};

  const auto trip = [&](Bundle& next) {
    state.unflatten(next);
    llvm::Value *&count = next[counters][0], *vectorCount = needsVectorCount ? next[counters + 1][0] : nullptr;
    if (facts_.definitions.useCount(body.parameters[0]) > 0) {
      const Wide sinceStart =
          varies(tripsDone) ? lanes_.cast(Wide(lanes_.shape.parts, vectorCount), counterType, doneType) : Wide{count};
      values_[body.parameters[0]] =
          lanes_.cast(lanes_.apply(Op::Add, doneType, {sinceStart, tripsDone}), doneType, Type::I64);
    }
    emitTrip(loop, state);
    count = ir_.CreateNSWAdd(count, ir_.getInt64(1));
    if (needsVectorCount) {
      next[counters + 1][0] = vectorCount =
          ir_.CreateAdd(vectorCount, llvm::ConstantInt::get(vectorCount->getType(), 1));
    }
    if (!budget.empty()) {
      state.live =
          lanes_.both(state.live, lanes_.apply(Op::Lt, counterType, {Wide(lanes_.shape.parts, vectorCount), budget}));
    }
    llvm::copy(state.flatten(), next.begin());
    llvm::Value* again = ir_.CreateICmpSLT(count, limit);
    if (toleratedWaste == nullptr) return ir_.CreateAnd(again, lanes_.any(state.live));
    llvm::Value *&wasteLeft = next[counters + 2][0], *alive = lanes_.count(state.live);
    wasteLeft = ir_.CreateAdd(wasteLeft, ir_.CreateSub(alive, ir_.getInt64(lanes_.shape.lanes())));
    return ir_.CreateAnd({again, ir_.CreateIsNotNull(alive), ir_.CreateIsNotNeg(wasteLeft)});
  };
  flat = emitDoWhile(ir_, "trip", flat, trip, Odds::Likely);
  state.unflatten(flat);

  llvm::Value* count = flat[counters][0];
  state.tripsDone = lanes_.apply(Op::Add, doneType, {tripsDone, lanes_.cast({count}, Type::I64, doneType)});
  if (isCounted && budget.empty()) {
    const Wide done = lanes_.cast(state.tripsDone, doneType, type);
    state.live = lanes_.both(state.live, lanes_.apply(Op::Lt, type, {done, lanes_.cast(trips, Type::I64, type)}));
  }
  if (polls) {
    // A side that looks rare may be taken on every trip, and an interrupt must not wait for that.
    const double tripCost = std::min(facts_.costs.of(body, kernel::Costs::Sides::All) + 1, longestRun(body));
    frame_.spend(ir_.CreateMul(count, ir_.getInt64(static_cast<int64_t>(tripCost))));
    state.live = lanes_.both(state.live, stillWanted(varies(state.live)));
  }
  return state;
}

/// Whether a loop's results can still matter, after an error or an interrupt.
Wide Vectoriser::stillWanted(bool perLane) {
  Wide wanted = frame_.beforeStop(samples_.ids);
  if (perLane) return wanted;
  llvm::Value* byLanes = lanes_.any(lanes_.both(mask_, wanted));
  if (othersWait_ == nullptr || sinceDivergence_.front() != &kernel_.body) return {byLanes};
  return {ir_.CreateOr(byLanes, ir_.CreateAnd(othersWait_, ir_.CreateIsNotNeg(frame_.loadStop())))};
}

void Vectoriser::emitTrip(const Instruction& loop, LoopState& state) {
  const kernel::Block& body = loop.blocks[0];
  for (size_t i = 0; i < state.carried.size(); ++i) {
    const kernel::Value parameter = body.parameters[i + 1];
    values_[parameter] = state.carried[i];
    const Instruction* step = facts_.definitions.as(Op::Add, body.yields[i + 1]);
    if (diverges(loop) && isVarying(parameter) && isInteger(kernel_.types[parameter]) && step != nullptr &&
        llvm::is_contained(step->operands, parameter) && facts_.definitions.useCount(loop.results[i]) > 0) {
      maskedSteps_.emplace(step, step->operands[0] == parameter ? 0 : 1);
    }
  }
  const Bundle yields = emitBlock(body, diverges(loop) ? state.live : mask_, diverges(loop));
  for (size_t i = 0; i < state.carried.size(); ++i) {
    state.carried[i] = lanes_.spreadIf(varies(state.carried[i]), nextCarry(loop, i, state));
    if (!state.kept[i].empty()) state.kept[i] = lanes_.select(state.live, lanes_.spread(yields[i + 1]), state.kept[i]);
  }
  state.live = diverges(loop) ? lanes_.both(state.live, yields[0]) : yields[0];
}

/// Dead lanes keep a carry only if it is read after the loop.
Wide Vectoriser::nextCarry(const Instruction& loop, size_t carry, const LoopState& state) {
  const kernel::Value parameter = loop.blocks[0].parameters[carry + 1], yield = loop.blocks[0].yields[carry + 1];
  const Wide &next = values_[yield], &old = values_[parameter];
  if (!diverges(loop) || !isVarying(parameter)) return next;
  if (facts_.definitions.useCount(loop.results[carry]) == 0) {
    // A product that runs on would sink into denormals, which are slow.
    const bool mayVanish = isFloat(kernel_.types[yield]) && yield != parameter && scalesItself(yield, parameter, 0);
    return mayVanish ? lanes_.select(state.live, next, Lanes::zeroLike(old)) : next;
  }
  const Instruction* definition = facts_.definitions.of(yield);
  const auto step = maskedSteps_.find(definition);
  if (step != maskedSteps_.end() && definition->operands[step->second] == parameter) return next;
  if (definition != nullptr && definition->op == Op::Select) {
    const Bundle choice = valuesOf(definition->operands);
    for (const int side : {1, 2}) {
      if (definition->operands[3 - side] != parameter) continue;
      const Wide takers = lanes_.both(state.live, side == 1 ? choice[0] : lanes_.negation(choice[0]));
      const Instruction* sum = facts_.definitions.as(Op::Add, definition->operands[side]);
      const bool counts = sum != nullptr && sum->operands[0] == parameter && isInteger(kernel_.types[parameter]);
      return counts ? lanes_.addWhere(takers, old, values_[sum->operands[1]])
                    : lanes_.select(takers, choice[side], old);
    }
  }
  return lanes_.select(state.live, next, old);
}

bool Vectoriser::scalesItself(kernel::Value value, kernel::Value parameter, int depth) const {
  if (value == parameter) return true;
  const Instruction* definition = facts_.definitions.of(value);
  if (definition == nullptr || depth == kDeepestProductSearch) return false;
  if (definition->op == Op::Div || definition->op == Op::Neg)
    return scalesItself(definition->operands[0], parameter, depth + 1);
  return definition->op == Op::Mul && llvm::any_of(definition->operands, [&](kernel::Value factor) {
           return scalesItself(factor, parameter, depth + 1);
         });
}

}  // namespace cfopt::codegen

// Emits a kernel's instructions for all the lanes of a thread. Its state is the mask of the lanes that are running.
#pragma once

#include <span>

#include "codegen/cpu/memory.h"

namespace cfopt::codegen {

/// A loop between two rounds. A round is some trips with nothing else in between: no poll and no refill.
struct LoopState {
  Wide live;
  Wide tripsDone;
  Bundle carried;
  /// For each carry, the results so far of lanes that have left, where `carried` is uniform and cannot hold them.
  Bundle kept;

  Bundle flatten() const;
  /// Gives what follows its own values in `flat`.
  Bundle::const_iterator unflatten(const Bundle& flat);
};

class Vectoriser {
 public:
  Vectoriser(const kernel::BatchFacts& facts, Lanes& lanes, Frame& frame, Memory& memory);

  /// Code only ever runs with at least one lane in its mask.
  void setSamples(const Samples& samples, const Wide& mask);
  /// `othersWait`, an i1 or null, says that samples outside the lanes will use the uniform values emitted from now on.
  void setOthersWait(llvm::Value* othersWait) { othersWait_ = othersWait; }
  void emit(const kernel::Instruction& instruction);
  /// From now on, arithmetic loads the uniform `value` anew for each use, so that it takes no register.
  void leaveInMemory(kernel::Value value);
  Wide& valueOf(kernel::Value value) { return values_[value]; }
  bool isVarying(kernel::Value value) const { return !lanes_.shape.isScalar() && facts_.uniformity.varies(value); }

  // In loops.cpp.
  LoopState startLoop(const kernel::Instruction& loop, bool isPacked);
  /// With `toleratedWaste`, an i64, the round also ends after that many trips of dead lanes.
  LoopState emitRound(const kernel::Instruction& loop, LoopState state, llvm::Value* toleratedWaste);
  void bindResults(const kernel::Instruction& loop, const LoopState& state);

 private:
  Bundle emitBlock(const kernel::Block& block, const Wide& mask, bool diverges);
  Bundle valuesOf(std::span<const kernel::Value> values) const;
  void emitPure(const kernel::Instruction& instruction);
  void emitAccess(const kernel::Instruction& access);
  const kernel::Instruction* productAddedBy(const kernel::Instruction& store) const;
  void emitStore(const kernel::Instruction& store);
  void emitCheck(const kernel::Instruction& check);
  void emitBranch(const kernel::Instruction& branch);
  void emitMaskedBranch(const kernel::Instruction& branch);
  Bundle shapedLike(const std::vector<kernel::Value>& models, Bundle values) const;

  // In elements.cpp.
  void emitElementLoop(const kernel::Instruction& loop, const kernel::ElementLoop& elements);
  /// The i64 offset of the first lane, if the others follow it; else null.
  llvm::Value* startOfRun(const kernel::Instruction& access);

  // In loops.cpp.
  void emitLoop(const kernel::Instruction& loop);
  LoopState emitFixedTrips(const kernel::Instruction& loop, LoopState state, int64_t trips);
  bool diverges(const kernel::Instruction& loop) const {
    return !lanes_.shape.isScalar() && facts_.uniformity.diverges(loop);
  }
  Wide stillWanted(bool perLane);
  bool mayRunLong(const kernel::Instruction& loop) const;
  double longestRun(const kernel::Block& block) const;
  void emitTrip(const kernel::Instruction& loop, LoopState& state);
  Wide nextCarry(const kernel::Instruction& loop, size_t carry, const LoopState& state);
  bool scalesItself(kernel::Value value, kernel::Value parameter, int depth) const;

  const kernel::Kernel& kernel_;
  const kernel::BatchFacts& facts_;
  Lanes& lanes_;
  IrBuilder& ir_;
  Frame& frame_;
  Memory& memory_;

  Bundle values_;
  std::map<kernel::Value, llvm::AllocaInst*> inMemory_;
  Samples samples_{};
  Wide mask_;
  /// Within an element loop: the trips that the lanes hold, from the i64 `first` on.
  struct Trips {
    const kernel::ElementLoop* loop;
    llvm::Value* first;
  };
  std::optional<Trips> trips_;
  llvm::Value* othersWait_ = nullptr;
  std::vector<const kernel::Block*> sinceDivergence_;
  /// The increments of counters that stand still in dead lanes, each with the position of the counter's operand.
  std::map<const kernel::Instruction*, int> maskedSteps_;
};

}  // namespace cfopt::codegen

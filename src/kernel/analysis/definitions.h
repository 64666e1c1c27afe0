// Where values come from and where they go.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "kernel/ir.h"

namespace cfopt::kernel {

/// Like every analysis, it points into the kernel, which must not change while it is in use.
class Definitions {
 public:
  explicit Definitions(const Kernel& kernel);

  /// Null for a block's parameter.
  const Instruction* of(Value value) const { return instructions_[value]; }
  /// The defining instruction, if it is an `op`.
  const Instruction* as(Op op, Value value) const;
  /// The value of a constant of type Bool, I32 or I64.
  std::optional<int64_t> integerOf(Value value) const;
  int useCount(Value value) const { return uses_[value]; }

  /// The trips of a loop that always runs a constant number of them.
  std::optional<int64_t> fixedTrips(const Instruction& loop) const;

  /// The Bools whose values follow from `condition` having the value `holds`.
  std::map<Value, bool> implications(Value condition, bool holds) const;
  /// `value`, less the selects that `known` decides.
  Value resolve(const std::map<Value, bool>& known, Value value) const;

 private:
  const Kernel& kernel_;
  std::vector<const Instruction*> instructions_;
  std::vector<int> uses_;
};

/// Calls `visit` on `instruction` and on everything inside it.
template <class Visit>
void forEachWithin(const Instruction& instruction, const Visit& visit) {
  visit(instruction);
  for (const Block& block : instruction.blocks) forEachInstruction(block, visit);
}

/// Counts among the loops of the top level only. Null if there is no `ordinal`.
const Instruction* topLevelLoop(const Kernel& kernel, std::optional<int> ordinal);

bool contains(const Instruction& instruction, Op op);
/// The values that `instruction`, or anything inside it, takes from outside.
std::set<Value> freeValues(const Instruction& instruction);
/// The buffers that `instruction`, or anything inside it, reads (`access` is Load) or writes (Store).
std::set<int> buffersUsed(const Instruction& instruction, Op access);

inline bool isAccess(const Instruction& instruction) {
  return instruction.op == Op::Load || instruction.op == Op::Store;
}

inline int bufferOf(const Instruction& access) {
  return static_cast<int>(access.immediate);
}

}  // namespace cfopt::kernel

#include "kernel/analysis/definitions.h"

#include <algorithm>

namespace cfopt::kernel {

Definitions::Definitions(const Kernel& kernel)
    : kernel_(kernel), instructions_(kernel.types.size()), uses_(kernel.types.size()) {
  forEachInstruction(kernel.body, [&](const Instruction& instruction) {
    for (const Value result : instruction.results) instructions_[result] = &instruction;
    for (const Value operand : instruction.operands) ++uses_[operand];
    for (const Block& block : instruction.blocks) {
      for (const Value yield : block.yields) ++uses_[yield];
    }
  });
}

const Instruction* Definitions::as(Op op, Value value) const {
  return of(value) != nullptr && of(value)->op == op ? of(value) : nullptr;
}

std::optional<int64_t> Definitions::integerOf(Value value) const {
  if (as(Op::Constant, value) == nullptr || isFloat(kernel_.types[value])) return std::nullopt;
  return of(value)->immediate;
}

std::optional<int64_t> Definitions::fixedTrips(const Instruction& loop) const {
  if (loop.op != Op::Loop || integerOf(loop.operands[1]) != 1 || integerOf(loop.blocks[0].yields[0]) != 1) return {};
  const auto trips = integerOf(loop.operands[0]);
  return trips ? std::optional(std::max<int64_t>(*trips, 0)) : std::nullopt;
}

std::map<Value, bool> Definitions::implications(Value condition, bool holds) const {
  std::map<Value, bool> known;
  std::vector<std::pair<Value, bool>> pending{{condition, holds}};
  while (!pending.empty()) {
    const auto [value, truth] = pending.back();
    pending.pop_back();
    if (integerOf(value) || !known.emplace(value, truth).second) continue;
    if (const Instruction* negation = as(Op::Not, value)) pending.emplace_back(negation->operands[0], !truth);
    if (const Instruction* both = as(truth ? Op::And : Op::Or, value)) {
      for (const Value operand : both->operands) pending.emplace_back(operand, truth);
    }
  }
  return known;
}

Value Definitions::resolve(const std::map<Value, bool>& known, Value value) const {
  while (const Instruction* select = as(Op::Select, value)) {
    const auto truth = known.find(select->operands[0]);
    if (truth == known.end()) break;
    value = select->operands[truth->second ? 1 : 2];
  }
  return value;
}

const Instruction* topLevelLoop(const Kernel& kernel, std::optional<int> ordinal) {
  for (const Instruction& instruction : kernel.body.instructions) {
    if (ordinal && instruction.op == Op::Loop && (*ordinal)-- == 0) return &instruction;
  }
  return nullptr;
}

bool contains(const Instruction& instruction, Op op) {
  bool found = false;
  forEachWithin(instruction, [&](const Instruction& inner) { found |= inner.op == op; });
  return found;
}

std::set<Value> freeValues(const Instruction& instruction) {
  std::set<Value> used, defined;
  forEachWithin(instruction, [&](const Instruction& inner) {
    used.insert(inner.operands.begin(), inner.operands.end());
    defined.insert(inner.results.begin(), inner.results.end());
    for (const Block& block : inner.blocks) {
      used.insert(block.yields.begin(), block.yields.end());
      defined.insert(block.parameters.begin(), block.parameters.end());
    }
  });
  std::erase_if(used, [&](Value value) { return defined.contains(value); });
  return used;
}

std::set<int> buffersUsed(const Instruction& instruction, Op access) {
  std::set<int> buffers;
  forEachWithin(instruction, [&](const Instruction& inner) {
    if (inner.op == access) buffers.insert(bufferOf(inner));
  });
  return buffers;
}

}  // namespace cfopt::kernel

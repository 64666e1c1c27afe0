#include <algorithm>

#include "kernel/analysis/uniformity.h"
#include "kernel/passes/passes.h"

namespace cfopt::kernel {
namespace {

// Work that leaves an If may be wasted: once for each sample, or once for each thread if it is uniform.
constexpr double kCostliestWasteForSample = 64;
constexpr double kCostliestWasteForThread = 100'000;

class Hoister {
 public:
  explicit Hoister(const Kernel& source)
      : facts_(source), depths_(source.types.size()), storeCounts_(source.buffers.size()) {
    forEachInstruction(source.body, [&](const Instruction& instruction) {
      if (instruction.op == Op::Store) ++storeCounts_[bufferOf(instruction)];
    });
  }

  Kernel run() { return {facts_.kernel.buffers, facts_.kernel.types, rebuild(facts_.kernel.body, Op::Constant, {})}; }

 private:
  struct Level {
    Op owner;
    std::set<int> written;  // Anywhere in the owner.
    std::vector<Instruction> instructions;
  };

  Block rebuild(const Block& block, Op owner, std::set<int> written) {
    const int depth = static_cast<int>(levels_.size());
    levels_.push_back({owner, std::move(written)});
    for (const Value parameter : block.parameters) depths_[parameter] = depth;
    for (const Instruction& original : block.instructions) {
      Instruction instruction{original.op, original.operands, original.results, original.immediate, {}, original.line};
      for (const Block& inner : original.blocks) {
        instruction.blocks.push_back(rebuild(inner, original.op, buffersUsed(original, Op::Store)));
      }
      const int destination = destinationOf(instruction, original);
      for (const Value result : instruction.results) depths_[result] = destination;
      for (const int buffer : buffersUsed(instruction, Op::Store)) {
        for (int left = destination + 1; left <= depth; ++left) levels_[left].written.erase(buffer);
      }
      levels_[destination].instructions.push_back(std::move(instruction));
    }
    Block rebuilt{block.parameters, std::move(levels_.back().instructions), block.yields};
    levels_.pop_back();
    return rebuilt;
  }

  /// Whether `instruction` may run where it did not. It may store only to Private buffers that it alone writes.
  bool isMovable(const Instruction& instruction) const {
    bool movable = true;
    std::map<int, int> stores;
    forEachWithin(instruction, [&](const Instruction& inner) {
      movable &= inner.op != Op::Check && inner.op != Op::Highest &&
                 (inner.op != Op::Loop || facts_.definitions.fixedTrips(inner)) &&
                 (!isAccess(inner) || facts_.ranges.isInBounds(inner));
      if (inner.op == Op::Store) ++stores[bufferOf(inner)];
    });
    for (const auto& [buffer, count] : stores) {
      movable &= facts_.kernel.buffers[buffer].role == Buffer::Role::Private && count == storeCounts_[buffer];
    }
    return movable;
  }

  int destinationOf(const Instruction& instruction, const Instruction& original) const {
    const int depth = static_cast<int>(levels_.size()) - 1;
    if (depth == 0 || !isMovable(instruction)) return depth;
    int earliest = 0;
    for (const Value value : freeValues(instruction)) earliest = std::max(earliest, depths_[value]);
    for (const int buffer : buffersUsed(instruction, Op::Load)) {
      for (int level = earliest + 1; level <= depth; ++level) {
        if (levels_[level].written.contains(buffer)) earliest = level;
      }
    }
    const bool forThread = earliest == 0 && facts_.uniformity.isUniform(original);
    const bool mayBeWasted =
        facts_.costs.of(instruction) <= (forThread ? kCostliestWasteForThread : kCostliestWasteForSample);
    int destination = depth;
    for (int level = depth; level > earliest; --level) {
      if (levels_[level].owner == Op::If && !mayBeWasted) break;
      if (levels_[level].owner == Op::Loop || forThread) destination = level - 1;
    }
    return destination;
  }

  BatchFacts facts_;
  std::vector<int> depths_, storeCounts_;
  std::vector<Level> levels_;
};

}  // namespace

Kernel hoist(const Kernel& kernel) {
  return Hoister(kernel).run();
}

}  // namespace cfopt::kernel

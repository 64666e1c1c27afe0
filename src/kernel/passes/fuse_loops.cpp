#include <algorithm>

#include "kernel/analysis/uniformity.h"
#include "kernel/passes/passes.h"

namespace cfopt::kernel {
namespace {

// More carries than this would not stay in registers.
constexpr size_t kMostFusedCarries = 8;

class Fuser {
 public:
  explicit Fuser(const Kernel& source) : definitions_(source), uniformity_(source, definitions_) {}

  void fuseIn(Block& block) const {
    std::vector<Instruction> done;
    std::optional<size_t> candidate;
    for (Instruction& instruction : block.instructions) {
      for (Block& inner : instruction.blocks) fuseIn(inner);
      if (candidate && canFuse(done[*candidate], instruction)) {
        fuse(done[*candidate], std::move(instruction));
        continue;
      }
      const bool isFixedLoop = definitions_.fixedTrips(instruction).has_value();
      const bool overtakes = candidate && !isFixedLoop && canOvertake(done[*candidate], instruction);
      done.insert(overtakes ? done.begin() + static_cast<ptrdiff_t>((*candidate)++) : done.end(),
                  std::move(instruction));
      if (!overtakes) candidate = isFixedLoop ? std::optional(done.size() - 1) : std::nullopt;
    }
    block.instructions = std::move(done);
  }

 private:
  static bool usesResults(const Instruction& loop, const Instruction& later) {
    const std::set<Value> used = freeValues(later);
    return std::ranges::any_of(loop.results, [&](Value result) { return used.contains(result); });
  }

  static bool canOvertake(const Instruction& loop, const Instruction& later) {
    const bool isUntouchedLoad = later.op == Op::Load && !buffersUsed(loop, Op::Store).contains(bufferOf(later));
    return (isPure(later.op) || isUntouchedLoad) && !usesResults(loop, later);
  }

  /// For each buffer of `loop`, whether every trip touches only the element of its own index.
  static std::map<int, bool> elementWiseBuffers(const Instruction& loop) {
    std::set<Value> indices{loop.blocks[0].parameters[0]};
    std::map<int, bool> buffers;
    forEachWithin(loop, [&](const Instruction& inner) {
      if (inner.op == Op::Cast && inner.immediate == kIndexCopy) indices.insert(inner.results[0]);
      if (isAccess(inner)) buffers.emplace(bufferOf(inner), true).first->second &= indices.contains(inner.operands[0]);
    });
    return buffers;
  }

  bool canFuse(const Instruction& first, const Instruction& second) const {
    const auto isPlain = [](const Instruction& loop) {
      return !contains(loop, Op::Check) && std::ranges::none_of(loop.blocks[0].instructions, [](const auto& inner) {
        return contains(inner, Op::Loop);
      });
    };
    if (definitions_.fixedTrips(first) != definitions_.fixedTrips(second) || !isPlain(first) || !isPlain(second) ||
        usesResults(first, second) || uniformity_.isUniform(first) != uniformity_.isUniform(second) ||
        first.results.size() + second.results.size() > kMostFusedCarries) {
      return false;
    }
    std::set<int> written = buffersUsed(first, Op::Store);
    written.merge(buffersUsed(second, Op::Store));
    const auto ofFirst = elementWiseBuffers(first), ofSecond = elementWiseBuffers(second);
    return std::ranges::all_of(written, [&](int buffer) {
      return !ofFirst.contains(buffer) || !ofSecond.contains(buffer) || (ofFirst.at(buffer) && ofSecond.at(buffer));
    });
  }

  static void fuse(Instruction& first, Instruction second) {
    Block &into = first.blocks[0], &from = second.blocks[0];
    into.instructions.push_back({Op::Cast, {into.parameters[0]}, {from.parameters[0]}, kIndexCopy});
    std::ranges::move(from.instructions, std::back_inserter(into.instructions));
    into.parameters.insert(into.parameters.end(), from.parameters.begin() + 1, from.parameters.end());
    into.yields.insert(into.yields.end(), from.yields.begin() + 1, from.yields.end());
    first.operands.insert(first.operands.end(), second.operands.begin() + 2, second.operands.end());
    first.results.insert(first.results.end(), second.results.begin(), second.results.end());
  }

  // Marks the Cast, to its own type, that gives a fused body its index. The next rewrite folds it away.
  static constexpr int64_t kIndexCopy = 1;

  Definitions definitions_;
  Uniformity uniformity_;
};

}  // namespace

Kernel fuseLoops(const Kernel& kernel) {
  Kernel fused = kernel;
  Fuser(kernel).fuseIn(fused.body);
  return simplify(fused);
}

}  // namespace cfopt::kernel

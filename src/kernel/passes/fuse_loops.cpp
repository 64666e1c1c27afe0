#include <algorithm>

#include "kernel/analysis/uniformity.h"
#include "kernel/passes/passes.h"

namespace cfopt::kernel {
namespace {

// More carries than this would not stay in registers.
constexpr size_t kMostFusedCarries = 8;
constexpr int kDeepestOffset = 6;

class Fuser {
 public:
  Fuser(const Kernel& source, bool keepsElementLoops) : facts_(source), keepsElementLoops_(keepsElementLoops) {}

  void fuseIn(Block& block) const {
    std::vector<Instruction> done;
    std::optional<size_t> candidate;
    for (Instruction& instruction : block.instructions) {
      for (Block& inner : instruction.blocks) fuseIn(inner);
      if (candidate && canFuse(done[*candidate], instruction)) {
        fuse(done[*candidate], std::move(instruction));
        continue;
      }
      const bool isFixedLoop = facts_.definitions.fixedTrips(instruction).has_value();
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

  /// An integer as step * index + rest.
  struct Linear {
    int64_t step;
    Range rest;
  };

  Linear linearIn(const std::set<Value>& indices, Value value, int depth) const {
    if (indices.contains(value)) return {1, {0, 0}};
    const Linear opaque{0, facts_.ranges.of(value)};
    const Instruction* definition = facts_.definitions.of(value);
    const auto isSmall = [&](Value integer) { return facts_.ranges.of(integer).within(0, INT32_MAX); };
    if (definition == nullptr || depth == kDeepestOffset || !isSmall(value) ||
        !std::ranges::all_of(definition->operands, isSmall) ||
        (definition->op != Op::Cast && definition->op != Op::Add && definition->op != Op::Mul)) {
      return opaque;
    }
    const Linear a = linearIn(indices, definition->operands.front(), depth + 1);
    if (definition->op == Op::Cast) return isInteger(facts_.kernel.types[value]) ? a : opaque;
    const Linear b = linearIn(indices, definition->operands.back(), depth + 1);
    if (definition->op == Op::Add) return {a.step + b.step, {a.rest.low + b.rest.low, a.rest.high + b.rest.high}};
    const auto factor = facts_.definitions.integerOf(definition->operands[1]);
    return factor ? Linear{a.step * *factor, {a.rest.low * *factor, a.rest.high * *factor}} : opaque;
  }

  /// For each buffer of `loop`, the length n such that trip i stays within [n * i, n * i + n); 0 if there is none.
  std::map<int, int64_t> sliceLengths(const Instruction& loop) const {
    std::set<Value> indices{loop.blocks[0].parameters[0]};
    std::map<int, int64_t> lengths;
    forEachWithin(loop, [&](const Instruction& inner) {
      if (inner.op == Op::Cast && inner.immediate == kIndexCopy && indices.contains(inner.operands[0]))
        indices.insert(inner.results[0]);
      if (!isAccess(inner)) return;
      const Linear offset = linearIn(indices, inner.operands[0], 0);
      int64_t& length = lengths.emplace(bufferOf(inner), offset.step).first->second;
      if (length != offset.step || !offset.rest.within(0, offset.step - 1)) length = 0;
    });
    return lengths;
  }

  bool canFuse(const Instruction& first, const Instruction& second) const {
    const auto isPlain = [](const Instruction& loop) {
      return !contains(loop, Op::Check) && std::ranges::none_of(loop.blocks[0].instructions, [](const auto& inner) {
        return contains(inner, Op::Loop);
      });
    };
    if (facts_.definitions.fixedTrips(first) != facts_.definitions.fixedTrips(second) || !isPlain(first) ||
        !isPlain(second) || usesResults(first, second) ||
        facts_.uniformity.isUniform(first) != facts_.uniformity.isUniform(second) ||
        first.results.size() + second.results.size() > kMostFusedCarries) {
      return false;
    }
    const auto isInOrder = [&](const Instruction& loop) {
      return !reductionsOf(loop, facts_.kernel, facts_.definitions);
    };
    if (keepsElementLoops_ && isLongInnerLoop(first, facts_.definitions) && isInOrder(first) != isInOrder(second))
      return false;
    std::set<int> written = buffersUsed(first, Op::Store);
    written.merge(buffersUsed(second, Op::Store));
    const auto ofFirst = sliceLengths(first), ofSecond = sliceLengths(second);
    return std::ranges::all_of(written, [&](int buffer) {
      return !ofFirst.contains(buffer) || !ofSecond.contains(buffer) ||
             (ofFirst.at(buffer) > 0 && ofFirst.at(buffer) == ofSecond.at(buffer));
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

  BatchFacts facts_;
  bool keepsElementLoops_;
};

}  // namespace

Kernel fuseLoops(const Kernel& kernel, bool keepsElementLoops) {
  Kernel fused = kernel;
  Fuser(kernel, keepsElementLoops).fuseIn(fused.body);
  return simplify(fused);
}

}  // namespace cfopt::kernel

#include "codegen/cuda/spreading.h"

#include <cmath>

#include "kernel/analysis/footprints.h"
#include "kernel/rewriter.h"

namespace cfopt::codegen {
namespace {

using kernel::Instruction;
using kernel::Op;

constexpr double kSpreadingCost = 8;  // With a barrier.
constexpr double kReductionCost = 20;
constexpr double kLevelCost = 4;  // Of finding a loop's index from the number of a trip of its nest.
constexpr double kStridedCost = 6;
constexpr int64_t kMostOwnElements = 256;
constexpr int64_t kLongestUnwatchedLoop = 1024;

/// The loop that `outer` ends with, if nothing else in it has an effect, or is carried.
const Instruction* nextInNest(const Instruction& outer, const kernel::Definitions& definitions) {
  const kernel::Block& body = outer.blocks[0];
  if (body.instructions.empty() || !definitions.fixedTrips(body.instructions.back())) return nullptr;
  const Instruction& inner = body.instructions.back();
  const std::set<int> written = buffersUsed(inner, Op::Store);
  const auto isRepeatable = [&](const Instruction& each) {
    return &each == &inner || isPure(each.op) || (each.op == Op::Load && !written.contains(bufferOf(each)));
  };
  const std::vector<kernel::Value> carries = kernel::after(1, body.parameters);
  const bool handsOn = carries == kernel::after(2, inner.operands) && inner.results == kernel::after(1, body.yields) &&
                       std::ranges::all_of(carries, [&](auto carry) { return definitions.useCount(carry) == 1; });
  return handsOn && std::ranges::all_of(body.instructions, isRepeatable) ? &inner : nullptr;
}

/// Completes `spread` from its nest. Gives whether the trips can run in any order.
bool describeNest(SpreadLoop& spread, const std::vector<kernel::Footprints>& levels, const kernel::BatchFacts& facts) {
  const Instruction &outer = *spread.nest.front(), &inner = *spread.nest.back();
  const auto reductions = reductionsOf(inner, facts.kernel, facts.definitions);
  if (!reductions) return false;
  spread.reductions = *reductions;
  std::set<const kernel::Block*> blocks;
  forEachWithin(inner, [&](const Instruction& each) {
    for (const kernel::Block& block : each.blocks) blocks.insert(&block);
  });
  for (const int number : buffersUsed(outer, Op::Store)) {
    const kernel::Buffer& buffer = facts.kernel.buffers[number];
    if (blocks.contains(facts.uniformity.homeOf(number)) && buffer.size <= kMostOwnElements) {
      spread.ownBuffers.insert(number);
    } else if (!std::ranges::all_of(levels, [&](const auto& level) { return level.areApart(number); })) {
      if (buffer.role != kernel::Buffer::Role::Sum) return false;
      spread.crowdedSums.insert(number);
    }
  }
  for (const Instruction* loop : spread.nest) {
    const std::span body(loop->blocks[0].instructions);
    spread.tripCost += kLevelCost;
    facts.costs.weigh(body.first(body.size() - (loop == &inner ? 0 : 1)), 1, [&](const auto& each, double repeats) {
      const int buffer = isAccess(each) && loop == &inner ? bufferOf(each) : -1;
      const bool isStrided = buffer >= 0 && !spread.ownBuffers.contains(buffer) && !levels.back().isContiguous(each);
      if (isStrided) spread.stridedBuffers.insert(buffer);
      const bool isSlow = isStrided || spread.crowdedSums.contains(buffer);
      spread.tripCost += repeats * (isSlow ? kStridedCost : facts.costs.ofItself(each));
    });
  }
  return true;
}

/// What the threads have touched since the last barrier.
struct Touched {
  std::set<int> read, written;
  std::set<int> writtenByFirst;  // Scalar code leaves its stores to the first thread.

  bool operator==(const Touched&) const = default;
  void merge(Touched other) {
    read.merge(other.read);
    written.merge(other.written);
    writtenByFirst.merge(other.writtenByFirst);
  }
};

class BarrierPlacer {
 public:
  BarrierPlacer(Spreading& spreading, const std::set<int>& common) : spreading_(spreading), common_(common) {}

  void walk(const Instruction& instruction, Touched& touched) {
    const auto spread = spreading_.loops.find(&instruction);
    if (spread != spreading_.loops.end() || isAccess(instruction)) {
      touch(instruction, touched);
      // A reduction has barriers of its own.
      if (spread != spreading_.loops.end() && (spread->second.checks || !instruction.results.empty())) touched = {};
    } else if (instruction.op == Op::If) {
      const Touched first = after(instruction.blocks[0], touched);
      touched = after(instruction.blocks[1], touched);
      touched.merge(first);
    } else if (instruction.op == Op::Loop) {
      for (std::optional<Touched> before; before != touched;)
        touched.merge(after(instruction.blocks[0], *(before = touched)));
    }
  }

 private:
  Touched after(const kernel::Block& block, Touched touched) {
    for (const Instruction& instruction : block.instructions) walk(instruction, touched);
    return touched;
  }

  void touch(const Instruction& instruction, Touched& touched) {
    Touched own{buffersUsed(instruction, Op::Load)};
    (instruction.op == Op::Store ? own.writtenByFirst : own.written) = buffersUsed(instruction, Op::Store);
    const auto meet = [&](const std::set<int>& a, const std::set<int>& b) {
      return std::ranges::any_of(a, [&](int buffer) { return b.contains(buffer) && common_.contains(buffer); });
    };
    const auto disturbs = [&](const Touched& a, const Touched& b) {
      return meet(a.written, b.read) || meet(a.written, b.written) || meet(a.written, b.writtenByFirst) ||
             meet(a.writtenByFirst, b.read);
    };
    if (disturbs(own, touched) || disturbs(touched, own)) spreading_.barriers.insert(&instruction);
    if (spreading_.barriers.contains(&instruction)) touched = {};
    touched.merge(std::move(own));
  }

  Spreading& spreading_;
  const std::set<int>& common_;
};

}  // namespace

SpreadingChoices::SpreadingChoices(const kernel::BatchFacts& facts)
    : facts_(facts), setup_(facts.uniformity.findSetup()) {
  forEachInstruction(facts.kernel.body, [&](const Instruction& each) { mayFail_ |= each.op == Op::Check; });
  forEachInstruction(facts.kernel.body, [&](const Instruction& each) {
    if (facts.definitions.fixedTrips(each)) study(each);
  });
}

void SpreadingChoices::study(const Instruction& loop) {
  // Only a whole block can give a sample up, so no thread may be in a loop that a failure has made endless.
  bool mayHang = false;
  forEachInstruction(loop.blocks[0], [&](const Instruction& inner) {
    mayHang |= mayFail_ && inner.op == Op::Loop && !facts_.definitions.fixedTrips(inner) &&
               facts_.ranges.mostTrips(inner) > kLongestUnwatchedLoop;
  });
  if (mayHang) return;
  SpreadLoop spread{.checks = contains(loop, Op::Check)};
  std::vector<kernel::Footprints> levels;
  for (const Instruction* next = &loop; next != nullptr; next = nextInNest(*next, facts_.definitions)) {
    const int64_t trips = *facts_.definitions.fixedTrips(*next);
    if (trips < 1 || trips > INT32_MAX / 2 / spread.trips) return;
    spread.nest.push_back(next);
    spread.trips *= trips;
    levels.emplace_back(*next, facts_.kernel, facts_);
    if (SpreadLoop choice = spread; describeNest(choice, levels, facts_)) choices_.emplace(&loop, std::move(choice));
  }
}

Spreading SpreadingChoices::choose(int threads) const {
  Spreading chosen;
  for (const Instruction& instruction : facts_.kernel.body.instructions) {
    const double cost = choose(instruction, threads, chosen);
    if (!setup_.contains(&instruction)) chosen.cost += cost;
  }
  return chosen;
}

double SpreadingChoices::choose(const Instruction& instruction, int threads, Spreading& chosen) const {
  double least = facts_.costs.ofItself(instruction);
  Spreading inside;
  for (const kernel::Block& block : instruction.blocks) {
    const double runs = facts_.costs.likelyRuns(instruction, block);
    for (const Instruction& inner : block.instructions) least += runs * choose(inner, threads, inside);
  }
  const auto [first, end] = choices_.equal_range(&instruction);
  for (const auto& [loop, choice] : std::ranges::subrange(first, end)) {
    const double reductions = static_cast<double>(choice.reductions.size()) + (choice.checks ? 1 : 0);
    const double cost = kSpreadingCost + kReductionCost * reductions +
                        std::ceil(static_cast<double>(choice.trips) / threads) * choice.tripCost;
    if (cost >= least) continue;
    least = cost;
    inside.loops = {{loop, choice}};
  }
  chosen.loops.merge(inside.loops);
  return std::min(least, kernel::kHighestCost);
}

void placeBarriers(Spreading& spreading, std::span<const Instruction* const> instructions,
                   const std::set<int>& common) {
  Touched touched;
  for (const Instruction* instruction : instructions) BarrierPlacer(spreading, common).walk(*instruction, touched);
}

}  // namespace cfopt::codegen

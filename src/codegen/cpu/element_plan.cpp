#include "codegen/cpu/element_plan.h"

#include <fmt/format.h>
#include <bit>

#include "codegen/cpu/math/expand.h"
#include "kernel/analysis/uniformity.h"
#include "kernel/optimise.h"
#include "kernel/passes/passes.h"

namespace cfopt::codegen {
namespace {

using kernel::Instruction;

constexpr double kLoopOverhead = 25;     // Joining the lanes of its totals, and a mispredicted exit.
constexpr double kOverlappedStep = 160;  // The instructions of a step, in all parts, that are worth overlapping.
constexpr double kLargestOverlappedCode = 2400;
constexpr int kMostPartsOfStep = 4;
constexpr double kLeastBulkShare = 0.9;

bool hasLongLoop(const kernel::Kernel& kernel) {
  const kernel::Definitions definitions(kernel);
  bool found = false;
  forEachInstruction(kernel.body, [&](const Instruction& instruction) {
    found |= definitions.fixedTrips(instruction) >= kernel::kLeastElementTrips;
  });
  return found;
}

struct Workload {
  /// Of each element loop, the times that it likely runs.
  std::vector<std::pair<const kernel::ElementLoop*, double>> loops;
  double scalarCost = 0;
};

Workload measure(const kernel::BatchFacts& facts) {
  Workload work;
  std::set<const Instruction*> spread;
  facts.costs.weigh(facts.kernel.body.instructions, 1, [&](const Instruction& instruction, double repeats) {
    if (const auto elements = facts.elementLoops.find(&instruction); elements != facts.elementLoops.end()) {
      work.loops.emplace_back(&elements->second, repeats);
      forEachWithin(instruction, [&](const Instruction& inner) { spread.insert(&inner); });
    }
    if (!spread.contains(&instruction)) work.scalarCost += repeats * facts.costs.ofItself(instruction);
  });
  return work;
}

/// Of all runs of a loop, in steps of `shape`.
double costOf(const std::pair<const kernel::ElementLoop*, double>& runs, const Shape& shape) {
  const auto& [loop, repeats] = runs;
  const int64_t steps = (loop->trips + shape.lanes() - 1) / shape.lanes();
  return repeats * (kLoopOverhead + static_cast<double>(steps * shape.parts) * loop->vectorCost);
}

int chooseParts(const Workload& work, const Shape& narrow) {
  const auto* hottest = std::ranges::max(work.loops, {}, [&](const auto& runs) { return costOf(runs, narrow); }).first;
  double size = 1;
  for (const auto& [loop, repeats] : work.loops) size += loop->vectorCost;
  const double vectors = static_cast<double>(hottest->trips) / narrow.partLanes;
  const double parts = std::min({std::max(kOverlappedStep / (hottest->vectorCost + 1), 2.0), vectors / 4,
                                 kLargestOverlappedCode / size, double{kMostPartsOfStep}});
  return static_cast<int>(std::bit_floor(static_cast<unsigned>(std::max(parts, 1.0))));
}

/// The most trips that loops of nearly all the cost have.
int64_t findBulkTrips(Workload work, const Shape& shape, double total) {
  std::ranges::sort(work.loops, std::greater(), [](const auto& runs) { return runs.first->trips; });
  double bulk = 0;
  for (const auto& runs : work.loops) {
    bulk += costOf(runs, shape);
    if (bulk >= kLeastBulkShare * total) return runs.first->trips;
  }
  return 0;
}

std::string explain(const kernel::BatchFacts& facts, const Shape& shape, const VectorUnit& unit) {
  std::string text =
      fmt::format("{}: one sample at a time, its elements as {} x {} lanes\n", unit.cpu, shape.parts, shape.partLanes);
  std::set<int> said{0};
  forEachInstruction(facts.kernel.body, [&](const Instruction& loop) {
    if (isLongInnerLoop(loop, facts.definitions) && !facts.elementLoops.contains(&loop) &&
        said.insert(loop.line).second)
      text += fmt::format("line {}: one element at a time, since they depend on each other or lie apart\n", loop.line);
  });
  return text;
}

}  // namespace

std::optional<Plan> planElements(const kernel::Kernel& kernel, const VectorUnit& unit, const CpuOptions& options) {
  if (!hasLongLoop(kernel)) return std::nullopt;
  Plan plan{.kernel = shareBuffers(carryLastElement(optimise(kernel, options.fastmath, /*keepsElementLoops=*/true)))};
  const kernel::BatchFacts facts(plan.kernel, kernel::BatchFacts::OneSample());
  const Workload work = measure(facts);
  if (work.loops.empty()) return std::nullopt;

  plan.shape = {.partLanes = (options.vectorBytes > 0 ? options.vectorBytes : unit.bytes) / 4,
                .bitMasks = options.maskRegisters.value_or(unit.isAvx512),
                .hasAvx2 = unit.hasAvx2,
                .spreadsElements = true};
  plan.shape.parts = chooseParts(work, plan.shape);
  plan.traits.sampleCost = work.scalarCost;
  for (const auto& runs : work.loops) plan.traits.sampleCost += costOf(runs, plan.shape);
  plan.traits.bulkTrips = findBulkTrips(work, plan.shape, plan.traits.sampleCost);
  plan.explanation = explain(facts, plan.shape, unit);
  plan.kernel = expandMath(plan.kernel, facts.uniformity.varying(), unit.isAvx512);
  return plan;
}

}  // namespace cfopt::codegen

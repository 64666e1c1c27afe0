#include "codegen/cpu/plan.h"

#include <fmt/format.h>
#include <algorithm>
#include <utility>

#include "codegen/cpu/element_plan.h"
#include "codegen/cpu/layout.h"
#include "codegen/cpu/math/expand.h"
#include "kernel/optimise.h"
#include "kernel/passes/passes.h"

namespace cfopt::codegen {
namespace {

using kernel::Instruction;
using kernel::Kernel;
using kernel::Op;

// Refilling. Costs are for one vector.
constexpr double kRefillCost = 45;        // Mispredicted branches, and scattering the results.
constexpr double kRefillCostForRow = 4;   // Packing one value into the queue, and loading it again.
constexpr double kLeastLoopToRefill = 6;  // The longest run of a loop, in refills.
constexpr double kMostSlowdown = 1.5;     // Of a trip, once its counters differ between lanes.
constexpr double kUniformShare = 0.25;    // Scalar work runs beside the vectors, and once for all parts.

// Interleaving.
constexpr double kInterleavedStep = 400;  // The instructions of a trip, in all parts, that a core can overlap.
constexpr int kMostParts = 4;
// A core overlaps long chains of dependent instructions only where they alternate in the code.
constexpr double kLeastChainCost = 25, kMostChainsSideBySide = 5, kLeastPartsForChains = 3;
constexpr double kLeastChainCostInLoop = 80;  // Its carries leave fewer registers to alternate in.
constexpr double kAvxRegisters = 16, kAvx512Registers = 32, kRegistersForOperands = 4;
constexpr double kMaskRegisters = 7;
constexpr double kLargestInterleavedCode = 2400;    // Instructions in all parts together; it bounds compile time.
constexpr int64_t kMostScratchBytes = 256 << 10;    // For all parts together, to stay in the second-level cache.
constexpr int64_t kMostLaneScratchBytes = 1 << 20;  // Beyond this, samples run one at a time.

// Samples in the lanes, against the elements of one.
constexpr double kStagingCost = 5;             // Of a row, in or out.
constexpr double kSlowdownPastCache = 2;       // When the scratch memory of all lanes leaves the second-level cache.
constexpr double kLeastSavingInLaunch = 2000;  // Worth a second kernel.

/// The facts of a kernel, with what it costs as vector code.
struct Study : kernel::BatchFacts {
  using BatchFacts::BatchFacts;

  bool isVectorWork(const Instruction& instruction) const {
    return uniformity.anyVaries(instruction.operands) || uniformity.anyVaries(instruction.results);
  }

  double vectorCost(std::span<const Instruction> instructions) const {
    double total = 0;
    costs.weigh(instructions, 1, [&](const Instruction& instruction, double repeats) {
      const bool gathers = isAccess(instruction) && uniformity.varies(instruction.operands[0]);
      const double cost = gathers ? kernel::kGatherCost : costs.ofItself(instruction);
      total += repeats * cost * (isVectorWork(instruction) ? 1 : kUniformShare);
    });
    return total;
  }

  double tripCost(const Instruction& loop) const { return vectorCost(loop.blocks[0].instructions) + 2; }
};

double refillCost(const Study& study) {
  const Instruction& loop = *study.packedLoop;
  const std::vector<Layout> layouts = chooseLayouts(study, false);
  const Baggage baggage = findBaggage(study, layouts);
  int64_t rows = 2 + std::ssize(loop.results);
  for (const kernel::Value value : baggage.values) rows += study.uniformity.varies(value) ? 1 : 0;
  for (const int buffer : baggage.buffers) rows += layouts[buffer].rows;
  double cost = kRefillCost + kRefillCostForRow * static_cast<double>(rows);
  for (const Layout& layout : layouts)
    cost += layout.isFlushed ? kRefillCostForRow * static_cast<double>(layout.rows) : 0;
  return cost + study.vectorCost({&loop + 1, std::to_address(study.kernel.body.instructions.end())});
}

/// Moves the loop that is worth refilling, if any, to the top level of `plan.kernel`. Gives a refill's cost in trips.
double choosePackedLoop(Plan& plan, std::optional<bool> forced) {
  std::optional<kernel::LiftedLoop> lifted = liftDivergentLoop(plan.kernel);
  if (!lifted) return 0;
  const Study plain(lifted->kernel), packed(lifted->kernel, lifted->ordinal);
  const Instruction& loop = *packed.packedLoop;
  const double trips = refillCost(packed) / packed.tripCost(loop);
  const bool isLong = static_cast<double>(plain.ranges.mostTrips(loop)) >= kLeastLoopToRefill * std::max(trips, 1.0);
  if (!forced.value_or(isLong && packed.tripCost(loop) <= kMostSlowdown * plain.tripCost(loop))) return 0;
  plan.packedLoop = lifted->ordinal;
  plan.kernel = countTrips(lifted->kernel, lifted->ordinal);
  return trips;
}

int chooseLaneBits(const Study& study) {
  double balance = 0;
  study.costs.weigh(study.kernel.body.instructions, 1, [&](const Instruction& instruction, double repeats) {
    if (!isPure(instruction.op) || !study.isVectorWork(instruction)) return;
    const int bytes = bytesOf(storageOf(study.kernel.types[instruction.operands.back()]));
    if (bytes > 1) balance += (bytes == 8 ? repeats : -repeats) * study.costs.ofItself(instruction);
  });
  return balance > 0 ? 64 : 32;
}

int64_t laneScratchBytes(const Study& study, int64_t Layout::* rows) {
  int64_t bytes = 0;
  const std::vector<Layout> layouts = chooseLayouts(study, false);
  for (size_t number = 0; number < layouts.size(); ++number) {
    if (layouts[number].place != Layout::Place::Rows) continue;
    bytes += std::min(layouts[number].*rows, kMostLaneScratchBytes + 1) * bytesOf(study.kernel.buffers[number].storage);
  }
  return bytes;
}

/// The masks that are in use at once: that of the block, and one for each branch or loop around the innermost.
int masksInUse(const Study& study, const kernel::Block& block) {
  int most = 1;
  for (const Instruction& instruction : block.instructions) {
    for (const kernel::Block& inner : instruction.blocks)
      most = std::max(most, masksInUse(study, inner) + (study.uniformity.diverges(instruction) ? 1 : 0));
  }
  return most;
}

/// Null if there is no loop.
const Instruction* findHottestLoop(const Study& study) {
  const Instruction* hottest = nullptr;
  double highest = 0;
  study.costs.weigh(study.kernel.body.instructions, 1, [&](const Instruction& instruction, double repeats) {
    if (instruction.op != Op::Loop) return;
    double own = 0;
    for (const Instruction& inner : instruction.blocks[0].instructions) {
      own += inner.op == Op::Loop ? 0 : study.vectorCost({&inner, 1});
    }
    own *= repeats * study.costs.likelyTrips(instruction);
    if (own > highest) std::tie(highest, hottest) = std::pair(own, &instruction);
  });
  return hottest;
}

/// Whether the hottest code is a few long chains, each instruction waiting for the one before.
bool hasLongChains(const Study& study) {
  const Instruction* hottest = findHottestLoop(study);
  std::vector<double> ready(study.kernel.types.size());
  double total = 0, longest = 0;
  const std::function<void(const kernel::Block&)> walk = [&](const kernel::Block& block) {
    for (const Instruction& instruction : block.instructions) {
      double start = 0;
      for (const kernel::Value operand : instruction.operands) start = std::max(start, ready[operand]);
      for (const kernel::Block& inner : instruction.blocks) {
        walk(inner);
        for (const kernel::Value yield : inner.yields) start = std::max(start, ready[yield]);
      }
      const double cost = study.isVectorWork(instruction) ? study.costs.ofItself(instruction) : 0;
      for (const kernel::Value result : instruction.results) ready[result] = start + cost;
      total += cost;
      longest = std::max(longest, start + cost);
    }
  };
  walk(hottest != nullptr ? hottest->blocks[0] : study.kernel.body);
  return longest >= (hottest != nullptr ? kLeastChainCostInLoop : kLeastChainCost) &&
         total <= kMostChainsSideBySide * longest;
}

/// Enough independent vectors to fill the waits of the hottest loop.
int chooseParts(const Study& study, const VectorUnit& unit, int partLanes) {
  const Instruction* hottest = findHottestLoop(study);
  double size = 1;
  forEachInstruction(study.kernel.body, [&](const Instruction& instruction) {
    size += study.isVectorWork(instruction) ? study.costs.ofItself(instruction) : 0;
  });
  const double step = hottest != nullptr ? study.tripCost(*hottest) : size;
  double parts = std::max(kInterleavedStep / step, hasLongChains(study) ? kLeastPartsForChains : 2);
  const auto scratch = static_cast<double>(laneScratchBytes(study, &Layout::likelyRows) * partLanes + 1);
  parts = std::min({parts, kLargestInterleavedCode / size, kMostScratchBytes / scratch});
  if (unit.isAvx512) parts = std::min(parts, std::max(kMaskRegisters / masksInUse(study, study.kernel.body), 2.0));
  // Carries should stay in registers. Narrow vectors gain more from sharing the loads of a long trip between parts.
  if (hottest != nullptr && !hottest->results.empty() && (unit.isAvx512 || study.definitions.fixedTrips(*hottest))) {
    const double registers = unit.isAvx512 ? kAvx512Registers : kAvxRegisters;
    parts = std::min(parts, (registers - kRegistersForOperands) / static_cast<double>(hottest->results.size()));
  }
  return std::clamp(static_cast<int>(parts), 1, kMostParts);
}

Shape chooseShape(const Study& study, const VectorUnit& unit, const CpuOptions& options) {
  if (options.lanes == 1 || laneScratchBytes(study, &Layout::rows) > kMostLaneScratchBytes) return {};
  Shape shape{.laneBits = chooseLaneBits(study),
              .bitMasks = options.maskRegisters.value_or(unit.isAvx512),
              .hasAvx2 = unit.hasAvx2};
  shape.partLanes = 8 * (options.vectorBytes > 0 ? options.vectorBytes : unit.bytes) / shape.laneBits;
  shape.parts = options.lanes > 0 ? (std::min(options.lanes, 64) + shape.partLanes - 1) / shape.partLanes
                                  : chooseParts(study, unit, shape.partLanes);
  return shape;
}

std::string explainPlan(const Study& study, const Plan& plan, const VectorUnit& unit) {
  const Shape& shape = plan.shape;
  if (shape.isScalar()) return fmt::format("{}: scalar code, one sample at a time\n", unit.cpu);
  std::string text = fmt::format("{}: {} samples at a time, as {} x {} lanes of {} bits\n", unit.cpu, shape.lanes(),
                                 shape.parts, shape.partLanes, shape.laneBits);
  const std::set<const Instruction*> setup = study.uniformity.findSetup();
  std::set<std::string> said;
  forEachInstruction(study.kernel.body, [&](const Instruction& instruction) {
    const bool diverges = study.uniformity.diverges(instruction);
    std::string decision;
    if (&instruction == study.packedLoop) {
      decision = fmt::format("masked loop, refilled after {} trips of dead lanes", plan.toleratedWaste);
    } else if (setup.contains(&instruction) && study.costs.of(instruction) > 1) {
      decision = "the same for every sample, so computed once for each thread";
    } else if (instruction.op == Op::If) {
      decision = diverges ? "masked branch; a side that no lane takes is skipped" : "branch that all lanes take alike";
    } else if (instruction.op == Op::Loop && !study.definitions.fixedTrips(instruction)) {
      decision = diverges ? "masked loop, until the last lane ends" : "loop that all lanes run alike";
    } else if (isAccess(instruction) && study.uniformity.varies(instruction.operands[0])) {
      decision = "index that differs between lanes, so each is read or written apart";
    }
    if (decision.empty() || instruction.line == 0) return;
    const std::string line = fmt::format("line {}: {}\n", instruction.line, decision);
    if (said.insert(line).second) text += line;
  });
  return text;
}

/// For one sample, with what it takes to bring its tensors to a lane and back.
double costInLanes(const Study& study, const Shape& shape) {
  if (shape.isScalar()) return study.costs.of(study.kernel.body);
  double cost = study.vectorCost(study.kernel.body.instructions);
  const std::vector<Layout> layouts = chooseLayouts(study, false);
  for (const Layout& layout : layouts)
    cost += kStagingCost * static_cast<double>(layout.rows * (int{layout.isFilled} + int{layout.isFlushed}));
  study.costs.weigh(study.kernel.body.instructions, 1, [&](const Instruction& access, double repeats) {
    if (isAccess(access) && layouts[bufferOf(access)].place == Layout::Place::Direct &&
        study.uniformity.bufferVaries(bufferOf(access)) && !study.uniformity.varies(access.operands[0])) {
      cost += repeats * kernel::kGatherCost;
    }
  });
  const bool leavesCache = laneScratchBytes(study, &Layout::likelyRows) * shape.lanes() > kMostScratchBytes;
  return cost * (leavesCache ? kSlowdownPastCache : 1) / shape.partLanes;
}

/// Gives the plan, and its costInLanes.
std::pair<Plan, double> planSamples(const Kernel& kernel, const VectorUnit& unit, const CpuOptions& options) {
  Plan plan{.kernel = optimise(kernel, options.fastmath)};
  if (unit.isAvx512) plan.kernel = carryRepeatedWork(plan.kernel, 1);  // It has registers to spare.
  const bool isScalar = chooseShape(Study(plan.kernel), unit, options).isScalar();
  const double refillTrips =
      isScalar || options.packSurvivors == false ? 0 : choosePackedLoop(plan, options.packSurvivors);
  if (!isScalar) plan.kernel = narrowIntegers(plan.kernel, Study(plan.kernel, plan.packedLoop).uniformity.varying());

  const Study study(plan.kernel, plan.packedLoop);
  plan.shape = chooseShape(study, unit, options);
  if (plan.shape.isScalar()) plan.packedLoop.reset();
  plan.toleratedWaste = static_cast<int64_t>(std::clamp(refillTrips * plan.shape.lanes(), 1.0, 1e9));
  plan.traits = {.samples = plan.shape.lanes(),
                 .sampleCost = study.vectorCost(plan.kernel.body.instructions) / plan.shape.partLanes};
  plan.keepsOrder = plan.shape.parts > 1 && hasLongChains(study);
  plan.explanation = explainPlan(study, plan, unit);
  const double cost = costInLanes(study, plan.shape);
  plan.kernel = expandMath(
      plan.kernel, isScalar ? std::vector<bool>(plan.kernel.types.size()) : study.uniformity.varying(), unit.isAvx512);
  return {std::move(plan), cost};
}

}  // namespace

Plan planForCpu(const Kernel& kernel, const VectorUnit& unit, const CpuOptions& options) {
  const bool maySpread = options.spreadElements.value_or(options.lanes == 0);
  std::optional<Plan> spread = maySpread ? planElements(kernel, unit, options) : std::nullopt;
  if (spread && options.spreadElements) return std::move(*spread);
  auto [plan, cost] = planSamples(kernel, unit, options);
  if (!spread) return plan;
  // A step costs the same however few of its lanes hold samples.
  const double step = cost * plan.shape.lanes(), alone = spread->traits.sampleCost;
  if (alone <= (options.isSingle ? step : cost)) return std::move(*spread);
  plan.traits.fewestSamples = std::max(static_cast<int>((step - kLeastSavingInLaunch) / alone) + 1, 0);
  if (plan.traits.fewestSamples > 1) {
    plan.explanation += fmt::format("a batch of under {} runs one sample at a time, with its elements in the lanes\n",
                                    plan.traits.fewestSamples);
  }
  return plan;
}

}  // namespace cfopt::codegen

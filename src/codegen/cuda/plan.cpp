#include "codegen/cuda/plan.h"

#include <fmt/format.h>
#include <algorithm>
#include <cmath>

#include "codegen/cuda/placement.h"
#include "kernel/optimise.h"
#include "kernel/passes/passes.h"

namespace cfopt::codegen {
namespace {

using kernel::Instruction;
using kernel::Op;
using Role = kernel::Buffer::Role;
using Space = DevicePlan::Space;

constexpr double kTakingCost = 60;          // Of a new sample: an atomic add, and waiting for its inputs.
constexpr double kLeastRefillsInLoop = 16;  // The longest run of a loop, in refills.
constexpr double kRoundCostInRefills = 3;   // A warp pays for a refill after most rounds.
constexpr double kCostliestOwnSetup = 48;   // Less than a barrier, so each thread does it itself.

constexpr int kWarp = 32, kLargestBlock = 256;
// How many times as fast as a thread a warp must run a sample. Threads win on a full GPU, unless they lose coalescing.
constexpr double kLeastGain = 12, kLeastGainForLongRows = 4, kLeastGainForFewSamples = 2;
// What twice the threads must leave of a sample's cost.
constexpr double kShareForDoubling = 0.6, kShareForDoublingOfFewSamples = 0.85;
constexpr int64_t kMostBytesForThread = 256 << 10;
constexpr int64_t kBlockBytesForThread = 320;  // With more, too few warps would be resident.

void chooseRefilledLoop(DevicePlan& plan, std::optional<bool> forced) {
  std::optional<kernel::LiftedLoop> lifted = forced == false ? std::nullopt : liftDivergentLoop(plan.kernel);
  if (!lifted) return;
  const kernel::BatchFacts facts(lifted->kernel);
  const Instruction& loop = *topLevelLoop(lifted->kernel, lifted->ordinal);
  const std::set<const Instruction*> setup = facts.uniformity.findSetup();
  double refill = kTakingCost;
  for (const Instruction& instruction : lifted->kernel.body.instructions) {
    if (&instruction != &loop && !setup.contains(&instruction)) refill += facts.costs.of(instruction);
  }
  const double refillInTrips = refill / (facts.costs.of(loop.blocks[0]) + 1);
  const auto mostTrips = static_cast<double>(facts.ranges.mostTrips(loop));
  if (!forced.value_or(mostTrips >= kLeastRefillsInLoop * std::max(refillInTrips, 4.0))) return;
  plan.tripsInRound = static_cast<int64_t>(std::clamp(std::ceil(kRoundCostInRefills * refillInTrips), 1.0, 1024.0));
  plan.refilledLoop = lifted->ordinal;
  plan.kernel = std::move(lifted->kernel);
}

/// Gives the shared memory that the setup takes.
int64_t chooseSetup(DevicePlan& plan, const kernel::BatchFacts& facts) {
  const std::set<const Instruction*> setup = facts.uniformity.findSetup();
  std::set<int> written;
  double cost = 0;
  int64_t bytes = 0;
  for (const Instruction* instruction : setup) {
    written.merge(buffersUsed(*instruction, Op::Store));
    cost += facts.costs.of(*instruction);
    if (instruction->op != Op::Constant)
      bytes += std::ssize(instruction->results) * static_cast<int64_t>(sizeof(double));
  }
  for (const int buffer : written) bytes += alignedBytesOf(plan.kernel.buffers[buffer]);
  if (bytes > kMostBlockBytes) return 0;
  for (const Instruction* instruction : setup) plan.setup.insert(instruction - plan.kernel.body.instructions.data());
  for (const int buffer : written) plan.spaces[buffer] = Space::Block;
  plan.sharesSetup = !written.empty() || cost > kCostliestOwnSetup;
  return plan.sharesSetup ? bytes : 0;
}

DevicePlan planForThreads(const kernel::Kernel& kernel, const CudaOptions& options) {
  DevicePlan plan{.kernel = optimise(kernel, options.fastmath)};
  chooseRefilledLoop(plan, options.refills);
  plan.kernel = narrowIntegers(plan.kernel, std::vector<bool>(plan.kernel.types.size(), true));
  const kernel::BatchFacts facts(plan.kernel);
  plan.spaces.assign(plan.kernel.buffers.size(), Space::Caller);
  placeBuffers(plan, facts, kMostBlockBytes - chooseSetup(plan, facts));
  return plan;
}

bool gainsByBlock(const kernel::BatchFacts& facts, double costInWarp, bool hasFewSamples) {
  const std::set<const Instruction*> setup = facts.uniformity.findSetup();
  double costInThread = 0;
  for (const Instruction& instruction : facts.kernel.body.instructions)
    costInThread += setup.contains(&instruction) ? 0 : facts.costs.of(instruction);
  int64_t privateBytes = 0, rowBytes = 0;
  for (const kernel::Buffer& buffer : facts.kernel.buffers)
    privateBytes += buffer.role == Role::Private ? alignedBytesOf(buffer) : 0;
  for (const int row : findRows(facts)) rowBytes += bytesOfRows(facts.kernel.buffers[row], DevicePlan().threads);
  const double least = hasFewSamples                ? kLeastGainForFewSamples
                       : rowBytes > kMostBlockBytes ? kLeastGainForLongRows
                                                    : kLeastGain;
  return privateBytes > kMostBytesForThread || costInThread > least * costInWarp;
}

/// Nothing, if a thread for each sample is better.
std::optional<DevicePlan> planForBlocks(const kernel::Kernel& kernel, const CudaOptions& options) {
  const auto isLong = [](const kernel::Buffer& buffer) { return buffer.size >= kWarp; };
  if (!options.spreads.value_or(std::ranges::any_of(kernel.buffers, isLong))) return std::nullopt;
  DevicePlan plan{.kernel = shareBuffers(optimise(kernel, options.fastmath, /*keepsElementLoops=*/true)),
                  .threads = kWarp};
  const kernel::BatchFacts facts(plan.kernel);
  const SpreadingChoices choices(facts);
  Spreading& spreading = plan.spreading.emplace(choices.choose(kWarp));
  if (!options.spreads && !gainsByBlock(facts, spreading.cost, options.hasFewSamples)) return std::nullopt;
  for (; plan.threads < kLargestBlock; plan.threads *= 2) {
    Spreading doubled = choices.choose(2 * plan.threads);
    const double share = options.hasFewSamples ? kShareForDoublingOfFewSamples : kShareForDoubling;
    if (doubled.cost >= share * spreading.cost) break;
    spreading = std::move(doubled);
  }

  std::vector<const Instruction*> ofSetup, ofSample;
  const std::set<const Instruction*> setup = facts.uniformity.findSetup();
  for (const Instruction& instruction : plan.kernel.body.instructions) {
    (setup.contains(&instruction) ? ofSetup : ofSample).push_back(&instruction);
    if (setup.contains(&instruction)) plan.setup.insert(&instruction - plan.kernel.body.instructions.data());
  }
  plan.spaces.assign(plan.kernel.buffers.size(), Space::Caller);
  const int64_t affordable = options.hasFewSamples ? kMostBlockBytes : kBlockBytesForThread * plan.threads;
  placeBuffers(plan, facts, std::min(affordable, kMostBlockBytes));
  std::set<int> common;
  for (int number = 0; number < std::ssize(plan.spaces); ++number) {
    if (!DevicePlan::belongsToThread(plan.spaces[number])) common.insert(number);
  }
  placeBarriers(spreading, ofSetup, common);
  placeBarriers(spreading, ofSample, common);
  return plan;
}

std::string explainDevicePlan(const DevicePlan& plan) {
  std::string text = !plan.spreading ? fmt::format("CUDA: a thread for each sample, in blocks of {}\n", plan.threads)
                     : plan.threads == kWarp
                         ? "CUDA: a warp for each sample\n"
                         : fmt::format("CUDA: a block of {} threads for each sample\n", plan.threads);
  if (plan.sharesSetup) text += "what is the same for every sample is computed once for each block\n";
  if (const Instruction* loop = topLevelLoop(plan.kernel, plan.refilledLoop)) {
    text += fmt::format("line {}: every {} trips, threads that have left the loop take new samples\n", loop->line,
                        plan.tripsInRound);
  }
  if (plan.uses(Space::Rows)) text += "a block moves the rows of its samples together, through shared memory\n";
  if (plan.hasPartialSums()) text += "each block adds up its part of a shared gradient first\n";
  if (plan.scratchBytes > 0) {
    text += fmt::format("each sample keeps {} bytes in global memory\n",
                        plan.scratchBytes * plan.threads / plan.samplesInBlock());
  }
  if (plan.checks) text += "it may raise, so each call waits for the GPU\n";
  return text;
}

}  // namespace

bool DevicePlan::hasPartialSums() const {
  for (size_t number = 0; number < spaces.size(); ++number) {
    if (kernel.buffers[number].role == Role::Sum && spaces[number] != Space::Caller) return true;
  }
  return false;
}

bool DevicePlan::isPersistent() const {
  const auto isLoop = [&](size_t position) { return contains(kernel.body.instructions[position], Op::Loop); };
  const bool hasOwnWork = spreading ? std::ranges::any_of(setup, isLoop) : sharesSetup || uses(Space::Block);
  return hasOwnWork || refilledLoop || scratchBytes > 0 || hasPartialSums();
}

DevicePlan planForCuda(const kernel::Kernel& kernel, const CudaOptions& options) {
  std::optional<DevicePlan> forBlocks = planForBlocks(kernel, options);
  DevicePlan plan = forBlocks ? std::move(*forBlocks) : planForThreads(kernel, options);
  forEachInstruction(plan.kernel.body,
                     [&](const Instruction& instruction) { plan.checks |= instruction.op == Op::Check; });
  plan.explanation = explainDevicePlan(plan);
  return plan;
}

}  // namespace cfopt::codegen

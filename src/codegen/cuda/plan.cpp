#include "codegen/cuda/plan.h"

#include <fmt/format.h>
#include <algorithm>
#include <cmath>

#include "cfopt/error.h"
#include "kernel/analysis/uniformity.h"
#include "kernel/optimise.h"
#include "kernel/passes/passes.h"

namespace cfopt::codegen {
namespace {

using kernel::Instruction;
using kernel::Op;
using Space = DevicePlan::Space;

constexpr double kTakingCost = 60;             // Of a new sample: an atomic add, and waiting for its inputs.
constexpr double kLeastRefillsInLoop = 16;     // The longest run of a loop, in refills.
constexpr double kRoundCostInRefills = 3;      // A warp pays for a refill after most rounds.
constexpr double kCostliestOwnSetup = 48;      // Less than a barrier, so each thread does it itself.
constexpr int64_t kMostBlockBytes = 40 << 10;  // Of the 48 KiB that every GPU gives a block.
constexpr int64_t kMostTableBytes = 8 << 10;   // Copying more would cost the block more than its samples gain.
constexpr int64_t kMostThreadBytes =
    2 << 10;  // The driver reserves local memory for every thread that could be resident.
constexpr int64_t kMostPrivateElements = int64_t{1} << 36;
constexpr int64_t kMostBuffers = 250;  // Their pointers and strides fill the 4 KiB of parameters.

int64_t alignedBytesOf(const kernel::Buffer& buffer) {
  return (std::min(buffer.size, kMostPrivateElements) * bytesOf(buffer.storage) + 15) / 16 * 16;
}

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
  return bytes;
}

void chooseSpaces(DevicePlan& plan, const kernel::Uniformity& uniformity, int64_t blockBytes) {
  std::set<int> tables, readBySetup;
  forEachInstruction(plan.kernel.body, [&](const Instruction& instruction) {
    if (instruction.op == Op::Load && uniformity.varies(instruction.operands[0])) tables.insert(bufferOf(instruction));
  });
  for (const size_t position : plan.setup)
    readBySetup.merge(buffersUsed(plan.kernel.body.instructions[position], Op::Load));
  int64_t threadBytes = 0;
  for (int number = 0; number < std::ssize(plan.spaces); ++number) {
    const kernel::Buffer& buffer = plan.kernel.buffers[number];
    const int64_t bytes = alignedBytesOf(buffer);
    if (buffer.role == kernel::Buffer::Role::Private && plan.spaces[number] != Space::Block) {
      const bool fits = threadBytes + bytes <= kMostThreadBytes;
      plan.spaces[number] = fits ? Space::Thread : Space::Scratch;
      (fits ? threadBytes : plan.scratchBytes) += bytes;
    } else if (buffer.role == kernel::Buffer::Role::Shared && tables.contains(number) &&
               !readBySetup.contains(number) && bytes > 0 &&
               bytes <= std::min(kMostTableBytes, kMostBlockBytes - blockBytes)) {
      plan.spaces[number] = Space::Block;
      blockBytes += bytes;
    }
  }
}

std::string explainDevicePlan(const DevicePlan& plan) {
  std::string text = fmt::format("CUDA: a thread for each sample, in blocks of {}\n", kThreadsInBlock);
  if (plan.sharesSetup) text += "what is the same for every sample is computed once for each block\n";
  if (const Instruction* loop = topLevelLoop(plan.kernel, plan.refilledLoop)) {
    text += fmt::format("line {}: every {} trips, threads that have left the loop take new samples\n", loop->line,
                        plan.tripsInRound);
  }
  if (plan.scratchBytes > 0) text += fmt::format("each thread keeps {} bytes in global memory\n", plan.scratchBytes);
  if (plan.checks) text += "it may raise, so each call waits for the GPU\n";
  return text;
}

}  // namespace

bool DevicePlan::isPersistent() const {
  return sharesSetup || refilledLoop || scratchBytes > 0 || std::ranges::count(spaces, Space::Block) > 0;
}

DevicePlan planForCuda(const kernel::Kernel& kernel, const CudaOptions& options) {
  if (std::ssize(callersBuffers(kernel)) > kMostBuffers) {
    throw Error(fmt::format("a CUDA kernel takes at most {} tensors; stack some of them into one", kMostBuffers));
  }
  DevicePlan plan{.kernel = optimise(kernel, options.fastmath)};
  chooseRefilledLoop(plan, options.refills);
  plan.kernel = narrowIntegers(plan.kernel, std::vector<bool>(plan.kernel.types.size(), true));

  const kernel::BatchFacts facts(plan.kernel);
  plan.spaces.assign(plan.kernel.buffers.size(), Space::Global);
  chooseSpaces(plan, facts.uniformity, chooseSetup(plan, facts));
  forEachInstruction(plan.kernel.body,
                     [&](const Instruction& instruction) { plan.checks |= instruction.op == Op::Check; });
  plan.explanation = explainDevicePlan(plan);
  return plan;
}

}  // namespace cfopt::codegen

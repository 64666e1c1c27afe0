#include "codegen/cpu/layout.h"

#include <algorithm>

#include "kernel/analysis/homes.h"

namespace cfopt::codegen {
namespace {

using Role = kernel::Buffer::Role;

// A caller's buffer is transposed into rows if it is small, and a fair part of it is used.
constexpr int64_t kMostStagedElements = 4096;
constexpr double kLeastUsedShare = 0.25;
// Each lane has its own copy of a Sum of this size. Those of a larger one are added up for each store.
constexpr int64_t kMostSummedRows = 16384;
constexpr int64_t kMostRarelySummedRows = 64;

struct Usage {
  std::set<int64_t> offsets, storedOffsets;  // The constant ones.
  bool isIndexed = false, isStored = false;
  double rowAccesses = 0;  // At a uniform offset, for one sample.
  double accesses = 0;
};

std::vector<Usage> measureUsage(const kernel::BatchFacts& facts) {
  std::vector<Usage> usages(facts.kernel.buffers.size());
  facts.costs.weigh(facts.kernel.body.instructions, 1, [&](const kernel::Instruction& instruction, double repeats) {
    if (!isAccess(instruction)) return;
    Usage& usage = usages[bufferOf(instruction)];
    const bool stores = instruction.op == kernel::Op::Store;
    const auto offset = facts.definitions.integerOf(instruction.operands[0]);
    usage.isStored |= stores;
    usage.isIndexed |= !offset || !facts.ranges.isInBounds(instruction);
    if (!facts.uniformity.varies(instruction.operands[0])) usage.rowAccesses += repeats;
    usage.accesses += repeats;
    if (offset) usage.offsets.insert(*offset);
    if (offset && stores) usage.storedOffsets.insert(*offset);
  });
  return usages;
}

Layout stagedLayout(const kernel::Buffer& buffer, const Usage& usage, bool isFullyWritten) {
  if (usage.offsets.empty() && !usage.isIndexed) return {};
  Layout layout{
      .place = Layout::Place::Rows, .rows = buffer.size, .isFilled = !isFullyWritten, .isFlushed = usage.isStored};
  const double used = usage.isIndexed ? usage.rowAccesses : static_cast<double>(usage.offsets.size());
  // Gaps between the elements may belong to another sample, so they must not be written back.
  const bool mayCopyAll = !usage.isStored || isFullyWritten || std::ssize(usage.storedOffsets) == buffer.size;
  if (mayCopyAll && buffer.size > 0 && buffer.size <= kMostStagedElements &&
      used >= kLeastUsedShare * static_cast<double>(buffer.size)) {
    return layout;
  }
  if (usage.isIndexed) return {};
  layout.rows = 0;
  for (const int64_t offset : usage.offsets) layout.sparseRows[offset] = layout.rows++;
  layout.sparseStores = usage.storedOffsets;
  return layout;
}

}  // namespace

std::vector<Layout> chooseLayouts(const kernel::BatchFacts& facts, bool holdsOneSample) {
  const std::vector<Usage> usages = measureUsage(facts);
  std::vector<Layout> layouts(facts.kernel.buffers.size());
  for (int number = 0; number < std::ssize(layouts); ++number) {
    const kernel::Buffer& buffer = facts.kernel.buffers[number];
    if (buffer.role == Role::Private) {
      const bool varies = !holdsOneSample && facts.uniformity.bufferVaries(number);
      layouts[number] = {.place = varies ? Layout::Place::Rows : Layout::Place::Scalar, .rows = buffer.size};
    } else if (buffer.role == Role::Sum) {
      const bool isDense = usages[number].rowAccesses >= kLeastUsedShare * static_cast<double>(buffer.size);
      if (!holdsOneSample && buffer.size <= (isDense ? kMostSummedRows : kMostRarelySummedRows))
        layouts[number] = {.place = Layout::Place::Rows, .rows = buffer.size};
    } else if (buffer.role != Role::Shared && !holdsOneSample) {
      const bool isWhole = buffer.role != Role::Input && isFullyWritten(facts.kernel, facts.definitions, number);
      layouts[number] = stagedLayout(buffer, usages[number], isWhole);
    }
    layouts[number].likelyRows = static_cast<int64_t>(std::min<double>(layouts[number].rows, usages[number].accesses));
  }
  return layouts;
}

Baggage findBaggage(const kernel::BatchFacts& facts, const std::vector<Layout>& layouts) {
  const kernel::Instruction& loop = *facts.packedLoop;
  std::set<kernel::Value> defined, needed(loop.blocks[0].yields.begin(), loop.blocks[0].yields.end());
  std::set<int> written, read;
  needed.insert(loop.operands[0]);
  for (const kernel::Instruction& instruction : facts.kernel.body.instructions) {
    if (&instruction < &loop) defined.insert(instruction.results.begin(), instruction.results.end());
    if (&instruction > &loop) needed.merge(freeValues(instruction));
    if (&instruction <= &loop) written.merge(buffersUsed(instruction, kernel::Op::Store));
    if (&instruction >= &loop) read.merge(buffersUsed(instruction, kernel::Op::Load));
  }
  for (const kernel::Instruction& instruction : loop.blocks[0].instructions) needed.merge(freeValues(instruction));

  Baggage baggage;
  std::ranges::set_intersection(defined, needed, std::back_inserter(baggage.values));
  for (int number = 0; number < std::ssize(layouts); ++number) {
    const Layout& layout = layouts[number];
    if (layout.place == Layout::Place::Rows && facts.uniformity.homeOf(number) == &facts.kernel.body &&
        (layout.isFilled || written.contains(number)) && (layout.isFlushed || read.contains(number))) {
      baggage.buffers.push_back(number);
    }
  }
  return baggage;
}

}  // namespace cfopt::codegen

#include "codegen/cuda/placement.h"

#include <numeric>

#include "kernel/analysis/homes.h"

namespace cfopt::codegen {
namespace {

using kernel::Instruction;
using kernel::Op;
using Role = kernel::Buffer::Role;
using Space = DevicePlan::Space;

constexpr int64_t kMostTableBytes = 8 << 10;   // Copying more would cost the block more than its samples gain.
constexpr int64_t kMostThreadBytes = 2 << 10;  // The driver reserves them for every thread that could be resident.
constexpr int64_t kMostReplicatedBytes = 64;
constexpr int64_t kMostThreadSumBytes = 64 << 10;
constexpr int64_t kMostBlockSumBytes = 1 << 20;
constexpr int64_t kSectorBytes = 32;  // What the GPU moves at least.
constexpr int64_t kMostPrivateElements = int64_t{1} << 36;

/// For each buffer, the loads and stores that a sample likely makes for each of its elements.
std::vector<double> findDensities(const kernel::BatchFacts& facts) {
  std::vector<double> densities(facts.kernel.buffers.size());
  const std::set<const Instruction*> setup = facts.uniformity.findSetup();
  for (const Instruction& outer : facts.kernel.body.instructions) {
    if (setup.contains(&outer)) continue;
    facts.costs.weigh({&outer, 1}, 1, [&](const Instruction& each, double repeats) {
      if (!isAccess(each)) return;
      const int64_t size = std::max<int64_t>(facts.kernel.buffers[bufferOf(each)].size, 1);
      densities[bufferOf(each)] += repeats / static_cast<double>(size);
    });
  }
  return densities;
}

class Placer {
 public:
  Placer(DevicePlan& plan, const kernel::BatchFacts& facts, int64_t blockBytes)
      : plan_(plan), densities_(findDensities(facts)), blockBytes_(blockBytes) {
    forEachInstruction(plan.kernel.body, [&](const Instruction& each) {
      if (each.op == Op::Load && facts.uniformity.varies(each.operands[0])) tables_.insert(bufferOf(each));
    });
    for (const size_t position : plan.setup) {
      for (const int buffer : buffersUsed(plan.kernel.body.instructions[position], Op::Load)) tables_.erase(buffer);
    }
    if (!plan.spreading) {
      rows_ = findRows(facts);
      return;
    }
    for (const auto& [loop, spread] : plan.spreading->loops) {
      own_.insert(spread.ownBuffers.begin(), spread.ownBuffers.end());
      filledTogether_.merge(buffersUsed(*loop, Op::Store));
    }
  }

  void run() {
    std::vector<int> busiestFirst(plan_.spaces.size());
    std::iota(busiestFirst.begin(), busiestFirst.end(), 0);
    std::ranges::stable_sort(busiestFirst, std::greater(), [&](int number) { return densities_[number]; });
    for (const int number : busiestFirst) {
      const kernel::Buffer& buffer = plan_.kernel.buffers[number];
      Space& space = plan_.spaces[number];
      if (space != Space::Caller) continue;
      space = buffer.isParameter ? Space::Parameter
              : plan_.spreading  ? forBlock(number, buffer)
                                 : forThread(number, buffer);
    }
  }

 private:
  static bool take(int64_t bytes, int64_t& left) {
    if (bytes > left) return false;
    left -= bytes;
    return true;
  }

  Space inThread(int64_t bytes) {
    if (take(bytes, threadBytes_)) return Space::Thread;
    plan_.scratchBytes += bytes;
    return Space::ThreadScratch;
  }

  /// A part of a Sum has to be cleared and handed in, which pays only if most of it is added to.
  bool isDense(int number) const { return densities_[number] >= 0.25 || plan_.kernel.buffers[number].size <= kBanks; }

  Space forThread(int number, const kernel::Buffer& buffer) {
    const int64_t bytes = alignedBytesOf(buffer);
    if (buffer.role == Role::Private) return inThread(bytes);
    if (buffer.role == Role::Sum && isDense(number) && bytes <= kMostThreadSumBytes) return inThread(bytes);
    const bool isTable = buffer.role == Role::Shared && tables_.contains(number) && bytes <= kMostTableBytes;
    if (buffer.role == Role::Sum || isTable)
      return bytes > 0 && take(bytes, blockBytes_) ? Space::Block : Space::Caller;
    // Few threads take a new sample at once, so moving less than a sector together gains nothing.
    const bool isWorthMoving = rows_.contains(number) && (!plan_.refilledLoop || bytes >= kSectorBytes);
    return isWorthMoving && take(bytesOfRows(buffer, plan_.threads), blockBytes_) ? Space::Rows : Space::Caller;
  }

  Space forBlock(int number, const kernel::Buffer& buffer) {
    const int64_t bytes = alignedBytesOf(buffer);
    const bool isReplicated = bytes <= kMostReplicatedBytes && !filledTogether_.contains(number);
    if (buffer.role == Role::Private && (own_.contains(number) || isReplicated)) return inThread(bytes);
    if (buffer.role != Role::Private && buffer.role != Role::Sum) return Space::Caller;
    if (take(bytes + bytes / kBanks, blockBytes_)) return Space::Block;
    if (buffer.role == Role::Sum && (!isDense(number) || bytes > kMostBlockSumBytes)) return Space::Caller;
    plan_.scratchBytes += (bytes + plan_.threads - 1) / plan_.threads;
    return Space::BlockScratch;
  }

  DevicePlan& plan_;
  std::vector<double> densities_;
  std::set<int> tables_, rows_, own_, filledTogether_;
  int64_t blockBytes_, threadBytes_ = kMostThreadBytes;  // Those that are left.
};

}  // namespace

int64_t alignedBytesOf(const kernel::Buffer& buffer) {
  return (std::min(buffer.size, kMostPrivateElements) * bytesOf(buffer.storage) + 15) / 16 * 16;
}

int64_t bytesOfRows(const kernel::Buffer& buffer, int threads) {
  return pitchOfRow(buffer) * bytesOf(buffer.storage) * threads;
}

std::set<int> findRows(const kernel::BatchFacts& facts) {
  std::set<int> rows;
  const std::vector<double> densities = findDensities(facts);
  for (int number = 0; number < std::ssize(densities); ++number) {
    const kernel::Buffer& buffer = facts.kernel.buffers[number];
    const bool isWritten = buffer.role == Role::Output || buffer.role == Role::InOut;
    if (buffer.size < 2 || densities[number] < 0.5 || (buffer.role != Role::Input && !isWritten)) continue;
    // The gaps in a row may be another tensor's.
    if (!isWritten || isFullyWritten(facts.kernel, facts.definitions, number)) rows.insert(number);
  }
  return rows;
}

void placeBuffers(DevicePlan& plan, const kernel::BatchFacts& facts, int64_t blockBytes) {
  Placer(plan, facts, blockBytes).run();
}

}  // namespace cfopt::codegen

#include <numeric>
#include <ranges>

#include "kernel/analysis/uniformity.h"
#include "kernel/passes/passes.h"

namespace cfopt::kernel {
namespace {

using Buffers = std::set<int>;

/// Which buffers hold something at the same time, and which are copied to each other.
class Conflicts {
 public:
  explicit Conflicts(const BatchFacts& facts) : facts_(facts), conflicts_(facts.kernel.buffers.size()) {
    Buffers live;
    for (int buffer = 0; buffer < std::ssize(conflicts_); ++buffer) {
      if (facts.kernel.buffers[buffer].role == Buffer::Role::Output) live.insert(buffer);
    }
    walk(facts.kernel.body, live, {}, /*records=*/true);
  }

  const Buffers& of(int buffer) const { return conflicts_[buffer]; }
  /// Those in inner blocks come first, since they run more often.
  std::vector<std::pair<int, int>> copies() const {
    std::vector<std::pair<int, int>> pairs;
    std::ranges::copy(copies_ | std::views::values, std::back_inserter(pairs));
    return pairs;
  }

 private:
  /// The buffers of which each trip of `loop` touches its own element alone, and which so act as one scalar would.
  Buffers sweptBy(const Instruction& loop) const {
    if (!isLongInnerLoop(loop, facts_.definitions)) return {};
    const Value index = loop.blocks[0].parameters[0];
    Buffers swept, others;
    forEachWithin(loop, [&](const Instruction& access) {
      if (!isAccess(access)) return;
      const Instruction* cast = facts_.definitions.as(Op::Cast, access.operands[0]);
      const bool isOwn = (cast != nullptr ? cast->operands[0] : access.operands[0]) == index &&
                         facts_.kernel.buffers[bufferOf(access)].size == facts_.definitions.fixedTrips(loop);
      (isOwn ? swept : others).insert(bufferOf(access));
    });
    std::erase_if(swept, [&](int buffer) { return others.contains(buffer); });
    return swept;
  }

  /// The swept buffer whose element `store` writes, if that still holds it.
  std::optional<int> sourceOf(const Instruction& store, const Block& block, const Buffers& swept) const {
    const Instruction* load = facts_.definitions.as(Op::Load, store.operands[1]);
    if (load == nullptr || !swept.contains(bufferOf(*load))) return std::nullopt;
    for (const Instruction* earlier = &store; earlier != block.instructions.data();) {
      if (--earlier == load) return bufferOf(*load);
      if (buffersUsed(*earlier, Op::Store).contains(bufferOf(*load))) break;
    }
    return std::nullopt;
  }

  void note(int a, int b) {
    conflicts_[a].insert(b);
    conflicts_[b].insert(a);
  }

  /// Takes `live` from the end of `block` to its start.
  void walk(const Block& block, Buffers& live, const Buffers& swept, bool records) {
    --negatedDepth_;
    for (const Instruction& instruction : block.instructions | std::views::reverse) {
      if (instruction.op == Op::Load) live.insert(bufferOf(instruction));
      if (instruction.op == Op::Loop) walkLoop(instruction, live, records);
      if (instruction.op == Op::If) {
        Buffers other = live;
        walk(instruction.blocks[0], live, swept, records);
        walk(instruction.blocks[1], other, swept, records);
        live.merge(other);
      }
      if (instruction.op != Op::Store) continue;
      const int target = bufferOf(instruction);
      if (records) {
        const auto source = swept.contains(target) ? sourceOf(instruction, block, swept) : std::nullopt;
        if (source) copies_.emplace(negatedDepth_, std::pair(*source, target));
        for (const int other : live) {
          if (other != source) note(target, other);
        }
      }
      if (swept.contains(target)) live.erase(target);
    }
    ++negatedDepth_;
  }

  void walkLoop(const Instruction& loop, Buffers& live, bool records) {
    const Buffers swept = sweptBy(loop);
    Buffers atStart = live;
    walk(loop.blocks[0], atStart, swept, /*records=*/false);
    if (records) {
      Buffers used = buffersUsed(loop, Op::Load), atEnd = live;
      used.merge(buffersUsed(loop, Op::Store));
      for (const int buffer : used) {
        if (swept.contains(buffer)) continue;
        for (const int other : swept) note(buffer, other);
      }
      std::ranges::set_difference(atStart, swept, std::inserter(atEnd, atEnd.end()));
      walk(loop.blocks[0], atEnd, swept, /*records=*/true);
    }
    std::erase_if(live, [&](int buffer) { return swept.contains(buffer); });
    live.merge(atStart);
  }

  const BatchFacts& facts_;
  std::vector<Buffers> conflicts_;
  std::multimap<int, std::pair<int, int>> copies_;
  int negatedDepth_ = 0;
};

/// Sets of buffers that get one memory: that of the Output among them, if there is one.
class Groups {
 public:
  Groups(const BatchFacts& facts, const Conflicts& conflicts)
      : facts_(facts), conflicts_(conflicts), leaders_(facts.kernel.buffers.size()) {
    std::iota(leaders_.begin(), leaders_.end(), 0);
  }

  int leaderOf(int buffer) const { return leaders_[buffer]; }

  bool tryJoining(int first, int second) {
    const std::vector<Buffer>& buffers = facts_.kernel.buffers;
    int kept = leaders_[first], joined = leaders_[second];
    if (buffers[joined].role != Buffer::Role::Private) std::swap(kept, joined);
    if (kept == joined || !mayShare(kept) || !mayShare(joined) || buffers[joined].role != Buffer::Role::Private ||
        buffers[kept].size != buffers[joined].size || buffers[kept].storage != buffers[joined].storage) {
      return false;
    }
    for (int member = 0; member < std::ssize(leaders_); ++member) {
      const auto isKept = [&](int other) { return leaders_[other] == kept; };
      if (leaders_[member] == joined && std::ranges::any_of(conflicts_.of(member), isKept)) return false;
    }
    std::ranges::replace(leaders_, joined, kept);
    return true;
  }

 private:
  // What is the same for all samples is computed once, so it has to last.
  bool mayShare(int buffer) const {
    const Buffer::Role role = facts_.kernel.buffers[buffer].role;
    return (role == Buffer::Role::Private || role == Buffer::Role::Output) && facts_.uniformity.bufferVaries(buffer) &&
           facts_.kernel.buffers[buffer].size >= kLeastElementTrips;
  }

  const BatchFacts& facts_;
  const Conflicts& conflicts_;
  std::vector<int> leaders_;
};

}  // namespace

Kernel shareBuffers(const Kernel& kernel) {
  const BatchFacts facts(kernel);
  const Conflicts conflicts(facts);
  Groups groups(facts, conflicts);
  for (const auto& [source, target] : conflicts.copies()) groups.tryJoining(source, target);
  for (int buffer = 0; buffer < std::ssize(kernel.buffers); ++buffer) {
    for (int earlier = 0; earlier < buffer; ++earlier) groups.tryJoining(earlier, buffer);
  }
  Kernel shared = kernel;
  forEachInstruction(shared.body, [&](Instruction& instruction) {
    if (isAccess(instruction)) instruction.immediate = groups.leaderOf(bufferOf(instruction));
  });
  return simplify(shared);
}

}  // namespace cfopt::kernel

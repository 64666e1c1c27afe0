#include "kernel/analysis/definitions.h"
#include "kernel/passes/passes.h"
#include "kernel/rewriter.h"

namespace cfopt::kernel {
namespace {

class Promoter : public Rewriter {
 public:
  explicit Promoter(const Kernel& source) : Rewriter(source), definitions_(source) {
    promoted_ = promotableIn(source.body);
  }

 private:
  using Slot = std::pair<int, int64_t>;  // A buffer and an offset.

  std::set<int> promotableIn(const Block& block) const {
    std::set<int> buffers, indexed;
    forEachInstruction(block, [&](const Instruction& access) {
      if (!isAccess(access) || source_.buffers[bufferOf(access)].role != Buffer::Role::Private) return;
      if (access.op == Op::Store || &block == &source_.body) buffers.insert(bufferOf(access));
      if (!definitions_.integerOf(access.operands[0])) indexed.insert(bufferOf(access));
    });
    std::erase_if(buffers, [&](int buffer) { return indexed.contains(buffer) || promoted_.contains(buffer); });
    return buffers;
  }

  Slot slotOf(const Instruction& access) const {
    return {bufferOf(access), *definitions_.integerOf(access.operands[0])};
  }

  std::set<Slot> slotsUsed(const Instruction& instruction, Op op, const std::set<int>& buffers) const {
    std::set<Slot> slots;
    forEachWithin(instruction, [&](const Instruction& inner) {
      if (inner.op == op && buffers.contains(bufferOf(inner))) slots.insert(slotOf(inner));
    });
    return slots;
  }

  Value read(Slot slot) {
    const auto found = contents_.find(slot);
    return found != contents_.end() ? found->second
                                    : build_.integer(loadedType(source_.buffers[slot.first].storage), 0);
  }

  std::vector<Value> followedBy(std::vector<Value> values, const std::set<Slot>& slots) {
    for (const Slot& slot : slots) values.push_back(read(slot));
    return values;
  }

  /// Takes the contents of `slots` from the end of `values`.
  void assign(const std::set<Slot>& slots, const std::vector<Value>& values) {
    size_t position = values.size() - slots.size();
    for (const Slot& slot : slots) contents_[slot] = values[position++];
  }

  void rewrite(const Instruction& instruction) override {
    if (instruction.op == Op::If) return rewriteIf(instruction);
    if (instruction.op == Op::Loop) return rewriteLoop(instruction);
    if (!isAccess(instruction) || !promoted_.contains(bufferOf(instruction))) return copy(instruction);
    if (instruction.op == Op::Load) return bind(instruction.results[0], read(slotOf(instruction)));
    contents_[slotOf(instruction)] = mapped(instruction.operands[1]);
  }

  void rewriteIf(const Instruction& branch) {
    const std::set<Slot> slots = slotsUsed(branch, Op::Store, promoted_);
    const std::vector<Value> before = followedBy({}, slots);
    build_.beginIf(mapped(branch.operands[0]));
    build_.beginElse(followedBy(inlineBlock(branch.blocks[0]), slots));
    assign(slots, before);
    const std::vector<Value> results = build_.endIf(followedBy(inlineBlock(branch.blocks[1]), slots));
    bind(branch.results, results);
    assign(slots, results);
  }

  void rewriteLoop(const Instruction& loop) {
    const Block& body = loop.blocks[0];
    const std::set<int> borrowed = promotableIn(body);
    for (const Op op : {Op::Load, Op::Store}) {
      for (const Slot& slot : slotsUsed(loop, op, borrowed)) {
        contents_[slot] = build_.load(slot.first, build_.integer(Type::I64, slot.second));
      }
    }
    promoted_.insert(borrowed.begin(), borrowed.end());

    const std::set<Slot> slots = slotsUsed(loop, Op::Store, promoted_);
    const std::vector<Value> operands = followedBy(allMapped(loop.operands), slots);
    const std::vector<Value> parameters = build_.beginLoop(operands[0], operands[1], after(2, operands));
    bind(body.parameters, parameters);
    assign(slots, parameters);
    const std::vector<Value> yields = followedBy(inlineBlock(body), slots);
    const std::vector<Value> results = build_.endLoop(yields[0], after(1, yields));
    bind(loop.results, results);
    assign(slots, results);

    for (const Slot& slot : slotsUsed(loop, Op::Store, borrowed)) {
      build_.store(slot.first, build_.integer(Type::I64, slot.second), read(slot));
    }
    for (const int buffer : borrowed) promoted_.erase(buffer);
  }

  Definitions definitions_;
  std::set<int> promoted_;
  std::map<Slot, Value> contents_;
};

}  // namespace

Kernel promoteBuffers(const Kernel& kernel) {
  return removeDeadCode(Promoter(kernel).run());
}

}  // namespace cfopt::kernel

#include <algorithm>

#include "kernel/analysis/definitions.h"
#include "kernel/passes/passes.h"

namespace cfopt::kernel {
namespace {

class Liveness {
 public:
  explicit Liveness(const Kernel& kernel) : values_(kernel.types.size()) {
    for (const Buffer& buffer : kernel.buffers) buffers_.push_back(buffer.role != Buffer::Role::Private);
    while (changed_) {
      changed_ = false;
      visit(kernel.body);
    }
  }

  void prune(Kernel& kernel) const {
    std::vector<int> numbers;
    std::vector<Buffer> kept;
    for (size_t i = 0; i < buffers_.size(); ++i) {
      numbers.push_back(static_cast<int>(kept.size()));
      if (buffers_[i]) kept.push_back(std::move(kernel.buffers[i]));
    }
    kernel.buffers = std::move(kept);
    prune(kernel.body, numbers);
  }

 private:
  void need(std::vector<bool>& set, int64_t member) {
    changed_ |= !set[member];
    set[member] = true;
  }

  bool isNeededItself(const Instruction& instruction) const {
    return instruction.op == Op::Check || (instruction.op == Op::Store && buffers_[instruction.immediate]) ||
           std::ranges::any_of(instruction.results, [&](Value result) { return values_[result]; });
  }

  bool isCarryNeeded(const Instruction& loop, size_t i) const {
    return values_[loop.results[i]] || values_[loop.blocks[0].parameters[i + 1]];
  }

  /// Gives whether anything in `block` is needed.
  bool visit(const Block& block) {
    bool any = false;
    for (size_t position = block.instructions.size(); position-- > 0;) any |= visit(block.instructions[position]);
    return any;
  }

  bool visit(const Instruction& instruction) {
    const bool isLoop = instruction.op == Op::Loop;
    bool needed = isNeededItself(instruction);
    for (const Block& block : instruction.blocks) {
      for (size_t i = 0; i < instruction.results.size(); ++i) {
        if (isLoop ? !isCarryNeeded(instruction, i) : !values_[instruction.results[i]]) continue;
        need(values_, block.yields[i + (isLoop ? 1 : 0)]);
        if (isLoop) need(values_, instruction.operands[i + 2]);
      }
      needed |= visit(block);
    }
    if (!needed) return false;
    if (isLoop) need(values_, instruction.blocks[0].yields[0]);
    if (instruction.op == Op::Load) need(buffers_, instruction.immediate);
    for (size_t i = 0; i < (isLoop ? 2 : instruction.operands.size()); ++i) need(values_, instruction.operands[i]);
    return true;
  }

  static void keepMarked(std::vector<Value>& values, const std::vector<bool>& marks) {
    size_t end = values.size() - marks.size();
    for (size_t i = 0, first = end; i < marks.size(); ++i) {
      if (marks[i]) values[end++] = values[first + i];
    }
    values.resize(end);
  }

  void prune(Block& block, const std::vector<int>& bufferNumbers) const {
    std::vector<Instruction> kept;
    for (Instruction& instruction : block.instructions) {
      bool needed = isNeededItself(instruction);
      for (Block& inner : instruction.blocks) {
        prune(inner, bufferNumbers);
        needed |= !inner.instructions.empty();
      }
      if (!needed) continue;
      if (isAccess(instruction)) instruction.immediate = bufferNumbers[instruction.immediate];
      if (!instruction.blocks.empty()) pruneResults(instruction);
      kept.push_back(std::move(instruction));
    }
    block.instructions = std::move(kept);
  }

  void pruneResults(Instruction& instruction) const {
    std::vector<bool> marks(instruction.results.size());
    for (size_t i = 0; i < marks.size(); ++i) {
      marks[i] = instruction.op == Op::Loop ? isCarryNeeded(instruction, i) : values_[instruction.results[i]];
    }
    keepMarked(instruction.results, marks);
    for (Block& block : instruction.blocks) keepMarked(block.yields, marks);
    if (instruction.op != Op::Loop) return;
    keepMarked(instruction.operands, marks);
    keepMarked(instruction.blocks[0].parameters, marks);
  }

  std::vector<bool> values_, buffers_;
  bool changed_ = true;
};

}  // namespace

Kernel removeDeadCode(Kernel kernel) {
  Liveness(kernel).prune(kernel);
  return kernel;
}

}  // namespace cfopt::kernel

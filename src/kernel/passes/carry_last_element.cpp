#include "kernel/analysis/element_loops.h"
#include "kernel/passes/passes.h"
#include "kernel/rewriter.h"

namespace cfopt::kernel {
namespace {

class ElementCarrier : public Rewriter {
 public:
  explicit ElementCarrier(const Kernel& source) : Rewriter(source), facts_(source) {}

 private:
  /// A buffer in which each trip stores to the element at its index plus `offset` alone, and loads the one before.
  struct Recurrence {
    int buffer;
    int64_t offset;
    std::set<const Instruction*> loads;
  };

  std::optional<Recurrence> findRecurrence(const Instruction& loop, int buffer,
                                           const std::map<Value, Affine>& forms) const {
    std::map<int64_t, std::set<const Instruction*>> loads;
    std::set<int64_t> stored;
    bool isRegular = true;
    forEachWithin(loop, [&](const Instruction& access) {
      if (!isAccess(access) || bufferOf(access) != buffer) return;
      const auto form = forms.find(access.operands[0]);
      const bool follows = form != forms.end() && form->second.step == 1 && form->second.terms.empty() &&
                           facts_.ranges.isInBounds(access);
      if (access.op == Op::Store) isRegular &= follows;
      if (follows && access.op == Op::Store) stored.insert(form->second.constant);
      if (follows && access.op == Op::Load) loads[form->second.constant].insert(&access);
    });
    if (!isRegular || stored.size() != 1 || !loads.contains(*stored.begin() - 1)) return std::nullopt;
    return Recurrence{buffer, *stored.begin(), loads[*stored.begin() - 1]};
  }

  void rewrite(const Instruction& instruction) override {
    if (!recurrence_)
      return isLongInnerLoop(instruction, facts_.definitions) ? rewriteLoop(instruction) : copy(instruction);
    if (recurrence_->loads.contains(&instruction)) return bind(instruction.results[0], last_);
    if (!buffersUsed(instruction, Op::Store).contains(recurrence_->buffer)) return copy(instruction);
    if (instruction.op == Op::If) return rewriteIf(instruction);
    copy(instruction);
    current_ = build_.narrow(source_.buffers[recurrence_->buffer].storage, mapped(instruction.operands[1]));
  }

  std::vector<Value> inlineWithElement(const Block& block, Value element) {
    current_ = element;
    std::vector<Value> yields = inlineBlock(block);
    yields.push_back(current_);
    return yields;
  }

  void rewriteIf(const Instruction& branch) {
    const Value before = current_;
    build_.beginIf(mapped(branch.operands[0]));
    build_.beginElse(inlineWithElement(branch.blocks[0], before));
    const std::vector<Value> results = build_.endIf(inlineWithElement(branch.blocks[1], before));
    bind(branch.results, results);
    current_ = results.back();
  }

  void rewriteLoop(const Instruction& loop) {
    const std::map<Value, Affine> forms = findAffineForms(loop, source_, facts_);
    for (const int buffer : buffersUsed(loop, Op::Store)) {
      if (!recurrence_) recurrence_ = findRecurrence(loop, buffer, forms);
    }
    if (!recurrence_) return copy(loop);
    const int buffer = recurrence_->buffer;
    const Value offset = build_.integer(Type::I64, recurrence_->offset);
    std::vector<Value> operands = allMapped(loop.operands);
    operands.push_back(build_.load(buffer, build_.integer(Type::I32, recurrence_->offset - 1)));
    const std::vector<Value> parameters = build_.beginLoop(operands[0], operands[1], after(2, operands));
    bind(loop.blocks[0].parameters, parameters);
    last_ = parameters.back();
    const Value own = build_.load(buffer, build_.cast(Type::I32, build_.apply(Op::Add, parameters[0], offset)));
    const std::vector<Value> yields = inlineWithElement(loop.blocks[0], own);
    bind(loop.results, build_.endLoop(yields[0], after(1, yields)));
    recurrence_.reset();
  }

  Facts facts_;
  std::optional<Recurrence> recurrence_;  // Of the loop that is being rewritten.
  Value last_ = 0, current_ = 0;          // What the element before this trip's holds, and what its own holds by now.
};

}  // namespace

Kernel carryLastElement(const Kernel& kernel) {
  return removeDeadCode(ElementCarrier(kernel).run());
}

}  // namespace cfopt::kernel

#include "kernel/analysis/definitions.h"
#include "kernel/passes/passes.h"
#include "kernel/rewriter.h"

namespace cfopt::kernel {
namespace {

class Lifter : public Rewriter {
 public:
  Lifter(const Kernel& source, const Instruction& branch, const Instruction& loop)
      : Rewriter(source), branch_(branch), loop_(loop) {}

 private:
  void rewrite(const Instruction& instruction) override {
    if (&instruction != &branch_) return copy(instruction);
    bool isFirstSide = false;
    for (const Instruction& inner : branch_.blocks[0].instructions) isFirstSide |= &inner == &loop_;
    const Block& side = branch_.blocks[isFirstSide ? 0 : 1];
    const Value condition = mapped(branch_.operands[0]);
    const Value taken = isFirstSide ? condition : build_.apply(Op::Not, condition);
    const auto position = side.instructions.begin() + (&loop_ - side.instructions.data());

    Block before{.instructions = {side.instructions.begin(), position}};
    std::vector<Value> nothing;
    for (const Instruction& inner : before.instructions) {
      for (const Value result : inner.results) {
        before.yields.push_back(result);
        nothing.push_back(build_.integer(source_.types[result], 0));
      }
    }
    build_.beginIf(taken);
    build_.beginElse(inlineBlock(before));
    bind(before.yields, build_.endIf(nothing));

    const std::vector<Value> operands = allMapped(loop_.operands);
    build_.setLine(loop_.line);
    bind(loop_.blocks[0].parameters,
         build_.beginLoop(operands[0], build_.apply(Op::And, taken, operands[1]), after(2, operands)));
    const std::vector<Value> yields = inlineBlock(loop_.blocks[0]);
    bind(loop_.results, build_.endLoop(yields[0], after(1, yields)));

    build_.setLine(branch_.line);
    build_.beginIf(taken);
    build_.beginElse(inlineBlock({.instructions = {position + 1, side.instructions.end()}, .yields = side.yields}));
    bind(branch_.results, build_.endIf(inlineBlock(branch_.blocks[isFirstSide ? 1 : 0])));
  }

  const Instruction &branch_, &loop_;
};

}  // namespace

Kernel liftLoop(const Kernel& kernel, const Instruction& branch, const Instruction& loop) {
  return removeDeadCode(Lifter(kernel, branch, loop).run());
}

}  // namespace cfopt::kernel

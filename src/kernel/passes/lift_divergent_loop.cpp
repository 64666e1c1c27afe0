#include "kernel/analysis/uniformity.h"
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

using Path = std::vector<const Instruction*>;

/// The loop, after the Ifs around it.
Path findDivergentLoop(const Block& block, const BatchFacts& facts) {
  Path best;
  const auto consider = [&](Path path) {
    if (best.empty() || facts.costs.of(*path.back()) > facts.costs.of(*best.back())) best = std::move(path);
  };
  for (const Instruction& instruction : block.instructions) {
    if (instruction.op == Op::Loop &&
        facts.uniformity.anyVaries({instruction.operands[0], instruction.blocks[0].yields[0]})) {
      consider({&instruction});
    }
    if (instruction.op != Op::If) continue;
    for (const Block& side : instruction.blocks) {
      Path path = findDivergentLoop(side, facts);
      if (path.empty()) continue;
      path.insert(path.begin(), &instruction);
      consider(std::move(path));
    }
  }
  return best;
}

}  // namespace

std::optional<LiftedLoop> liftDivergentLoop(Kernel kernel) {
  // Samples that count down in step must stay together.
  const auto countsInStep = [](const Instruction& instruction) { return contains(instruction, Op::Highest); };
  if (std::ranges::any_of(kernel.body.instructions, countsInStep)) return std::nullopt;
  for (size_t lastDepth = SIZE_MAX;;) {
    const Path path = findDivergentLoop(kernel.body, BatchFacts(kernel));
    if (path.empty() || path.size() >= lastDepth) return std::nullopt;
    lastDepth = path.size();
    if (path.size() == 1) {
      int ordinal = 0;
      while (topLevelLoop(kernel, ordinal) != path[0]) ++ordinal;
      return LiftedLoop{std::move(kernel), ordinal};
    }
    kernel = removeDeadCode(Lifter(kernel, *path[path.size() - 2], *path.back()).run());
  }
}

}  // namespace cfopt::kernel

#include "kernel/analysis/cost.h"
#include "kernel/passes/passes.h"
#include "kernel/rewriter.h"

namespace cfopt::kernel {
namespace {

// About what a test for live lanes costs when it is mispredicted every other time.
constexpr double kCostliestSpeculation = 20;

class Speculator : public Rewriter {
 public:
  explicit Speculator(const Kernel& source) : Rewriter(source), facts_(source) {}

 private:
  bool isWorthSpeculating(const Block& side) const {
    bool safe = true;
    double cost = 0;
    forEachInstruction(side, [&](const Instruction& instruction) {
      const bool isPlainLoad = instruction.op == Op::Load && facts_.ranges.isInBounds(instruction) &&
                               facts_.definitions.integerOf(instruction.operands[0]);
      safe &= isPure(instruction.op) || instruction.op == Op::If || isPlainLoad;
      cost += instruction.op == Op::If ? 1 : facts_.costs.ofItself(instruction);
    });
    return safe && cost <= kCostliestSpeculation;
  }

  void rewrite(const Instruction& instruction) override {
    if (instruction.op != Op::If) return copy(instruction);
    const Value condition = mapped(instruction.operands[0]);
    std::array<std::optional<std::vector<Value>>, 2> early;
    for (const int side : {0, 1}) {
      if (isWorthSpeculating(instruction.blocks[side])) early[side] = inlineBlock(instruction.blocks[side]);
    }
    if (early[0] && early[1]) {
      for (size_t i = 0; i < instruction.results.size(); ++i) {
        bind(instruction.results[i], build_.select(condition, (*early[0])[i], (*early[1])[i]));
      }
      return;
    }
    build_.beginIf(condition);
    build_.beginElse(early[0] ? *early[0] : inlineBlock(instruction.blocks[0]));
    bind(instruction.results, build_.endIf(early[1] ? *early[1] : inlineBlock(instruction.blocks[1])));
  }

  Facts facts_;
};

}  // namespace

Kernel speculate(const Kernel& kernel) {
  return removeDeadCode(Speculator(kernel).run());
}

}  // namespace cfopt::kernel

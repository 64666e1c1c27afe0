#include "kernel/analysis/uniformity.h"
#include "kernel/passes/passes.h"
#include "kernel/rewriter.h"

namespace cfopt::kernel {
namespace {

// Sizes after unrolling. Compile time is about 30 microseconds for each.
constexpr double kLargestTinyLoop = 96;
constexpr double kLargestIteration = 3000;
constexpr double kUnrollingBudget = 4000;

class Unroller : public Rewriter {
 public:
  Unroller(const Kernel& source, bool keepsElementLoops)
      : Rewriter(source),
        facts_(source),
        kept_(keepsElementLoops ? findElementLoops(source, facts_) : ElementLoops()) {}

 private:
  /// Leaves out the arithmetic on offsets, which folds away.
  double unrolledSize(const Instruction& instruction) const {
    if (instruction.blocks.empty()) {
      const bool isOffset = (instruction.op == Op::Add || instruction.op == Op::Mul || instruction.op == Op::Cast) &&
                            isInteger(source_.types[instruction.results[0]]) &&
                            !facts_.uniformity.varies(instruction.results[0]);
      return isOffset ? 0.1 : facts_.costs.ofItself(instruction);
    }
    double size = 1;
    for (const Block& block : instruction.blocks) {
      for (const Instruction& inner : block.instructions) size += unrolledSize(inner);
    }
    return size * static_cast<double>(facts_.definitions.fixedTrips(instruction).value_or(1));
  }

  void rewrite(const Instruction& instruction) override {
    if (instruction.op != Op::Loop || kept_.contains(&instruction)) return copy(instruction);
    const auto trips = facts_.definitions.fixedTrips(instruction);
    const double size = unrolledSize(instruction);
    if (trips && unrollsAll_) return unroll(instruction, *trips);
    if (trips && size <= kLargestTinyLoop && size <= budget_) {
      budget_ -= size;
      return unroll(instruction, *trips);
    }
    // A loop that walks over a tensor needs its index. One that repeats a step has its data in the inner loops.
    const bool isIteration = !trips || facts_.definitions.useCount(instruction.blocks[0].parameters[0]) == 0;
    const double tripSize = size / static_cast<double>(trips.value_or(1));
    const bool outer = unrollsAll_;
    if (!outer && isIteration && tripSize <= std::min(kLargestIteration, budget_)) {
      budget_ -= tripSize;
      unrollsAll_ = true;
    }
    copy(instruction);
    unrollsAll_ = outer;
  }

  void unroll(const Instruction& loop, int64_t trips) {
    const Block& body = loop.blocks[0];
    std::vector<Value> carried = after(2, allMapped(loop.operands));
    for (int64_t index = 0; index < trips; ++index) {
      bind(body.parameters[0], build_.integer(Type::I64, index));
      bind(after(1, body.parameters), carried);
      carried = after(1, inlineBlock(body));
    }
    bind(loop.results, carried);
  }

  BatchFacts facts_;
  ElementLoops kept_;
  double budget_ = kUnrollingBudget;
  bool unrollsAll_ = false;
};

}  // namespace

Kernel unrollLoops(const Kernel& kernel, bool keepsElementLoops) {
  return Unroller(kernel, keepsElementLoops).run();
}

}  // namespace cfopt::kernel

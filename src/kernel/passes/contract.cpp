#include "kernel/analysis/uniformity.h"
#include "kernel/passes/passes.h"
#include "kernel/rewriter.h"

namespace cfopt::kernel {
namespace {

class Contractor : public Rewriter {
 public:
  explicit Contractor(const Kernel& source)
      : Rewriter(source), definitions_(source), uniformity_(source, definitions_) {}

 private:
  void rewrite(const Instruction& instruction) override {
    const Op op = instruction.op;
    if ((op != Op::Add && op != Op::Sub && op != Op::Div) || !isFloat(source_.types[instruction.results[0]]) ||
        instruction.immediate == kInAnyOrder) {
      return copy(instruction);
    }
    const Value result = instruction.results[0];
    const std::vector<Value> operands = allMapped(instruction.operands);
    if (op == Op::Div) {
      if (!uniformity_.varies(result) || uniformity_.varies(instruction.operands[1])) return copy(instruction);
      const Value reciprocal = build_.apply(Op::Div, build_.real(source_.types[result], 1), operands[1]);
      return bind(result, build_.apply(Op::Mul, operands[0], reciprocal));
    }
    for (const int side : {0, 1}) {
      const Instruction* product = definitions_.as(Op::Mul, instruction.operands[side]);
      if (product == nullptr || uniformity_.varies(product->results[0]) != uniformity_.varies(result)) continue;
      Value factor = mapped(product->operands[0]), addend = operands[1 - side];
      Value& negated = side == 0 ? addend : factor;
      if (op == Op::Sub) negated = build_.apply(Op::Neg, negated);
      return bind(result, build_.apply(Op::Fma, factor, mapped(product->operands[1]), addend));
    }
    copy(instruction);
  }

  Definitions definitions_;
  Uniformity uniformity_;
};

}  // namespace

Kernel contract(const Kernel& kernel) {
  return removeDeadCode(Contractor(kernel).run());
}

}  // namespace cfopt::kernel

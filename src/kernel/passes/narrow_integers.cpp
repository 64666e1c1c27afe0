#include <algorithm>

#include "kernel/analysis/cost.h"
#include "kernel/passes/passes.h"
#include "kernel/rewriter.h"

namespace cfopt::kernel {
namespace {

/// Each narrowed value is cast back to I64. The builder cancels that against the next narrowing.
class Narrower : public Rewriter {
 public:
  Narrower(const Kernel& source, const std::vector<bool>& wanted) : Rewriter(source), facts_(source), wanted_(wanted) {}

 private:
  bool fits(Value value) const { return source_.types[value] == Type::I64 && facts_.ranges.of(value).fitsI32(); }
  bool narrows(Value value) const { return wanted_[value] && fits(value); }

  /// Narrows the last of `values` where the matching one of `models` is narrowed.
  std::vector<Value> narrowedLike(const std::vector<Value>& models, std::vector<Value> values) {
    for (size_t i = 0, first = values.size() - models.size(); i < models.size(); ++i) {
      if (narrows(models[i])) values[first + i] = build_.cast(Type::I32, values[first + i]);
    }
    return values;
  }

  void bindWidened(const std::vector<Value>& old, const std::vector<Value>& values) {
    for (size_t i = 0; i < old.size(); ++i) bind(old[i], build_.cast(source_.types[old[i]], values[i]));
  }

  bool canNarrow(const Instruction& instruction) const {
    const std::vector<Value>& operands = instruction.operands;
    const Op op = instruction.op;
    if (!isPure(op) || op == Op::Constant || op == Op::Bitcast || !wanted_[instruction.results[0]]) return false;
    if ((op == Op::Shl || op == Op::Shr) && !facts_.ranges.of(operands[1]).within(0, 31)) return false;
    const auto first = operands.begin() + (op == Op::Select ? 1 : 0);
    return std::all_of(first, operands.end(), [&](Value operand) { return fits(operand); }) &&
           (op == Op::Cast || isComparison(op) || fits(instruction.results[0]));
  }

  void rewrite(const Instruction& instruction) override {
    const std::vector<Value>& results = instruction.results;
    if (instruction.op == Op::If) {
      build_.beginIf(mapped(instruction.operands[0]));
      build_.beginElse(narrowedLike(results, inlineBlock(instruction.blocks[0])));
      bindWidened(results, build_.endIf(narrowedLike(results, inlineBlock(instruction.blocks[1]))));
    } else if (instruction.op == Op::Loop) {
      const std::vector<Value> operands = narrowedLike(results, allMapped(instruction.operands));
      bindWidened(instruction.blocks[0].parameters, build_.beginLoop(operands[0], operands[1], after(2, operands)));
      const std::vector<Value> yields = narrowedLike(results, inlineBlock(instruction.blocks[0]));
      bindWidened(results, build_.endLoop(yields[0], after(1, yields)));
    } else if (isAccess(instruction) && wanted_[instruction.operands[0]] &&
               source_.buffers[bufferOf(instruction)].size <= INT32_MAX) {
      const Value offset = build_.cast(Type::I32, mapped(instruction.operands[0]));
      if (instruction.op == Op::Load) return bind(results[0], build_.load(bufferOf(instruction), offset));
      build_.store(bufferOf(instruction), offset, mapped(instruction.operands[1]));
    } else if (canNarrow(instruction)) {
      std::vector<Value> operands = allMapped(instruction.operands);
      for (Value& operand : operands) {
        if (build_.typeOf(operand) == Type::I64) operand = build_.cast(Type::I32, operand);
      }
      const Type type = source_.types[results[0]] == Type::I64 ? Type::I32 : source_.types[results[0]];
      bindWidened(results, {build_.pure(instruction.op, operands, type, 0)});
    } else {
      copy(instruction);
    }
  }

  Facts facts_;
  const std::vector<bool>& wanted_;
};

}  // namespace

Kernel narrowIntegers(const Kernel& kernel, const std::vector<bool>& wanted) {
  return removeDeadCode(Narrower(kernel, wanted).run());
}

}  // namespace cfopt::kernel

#include "kernel/analysis/cost.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace cfopt::kernel {
namespace {

constexpr double kBranchCost = 3;
constexpr double kDivisionCost = 8;
constexpr double kFunctionCost = 25;

}  // namespace

double Costs::ofItself(const Instruction& instruction) const {
  if (isApproximate(instruction.op)) return kFunctionCost;
  switch (instruction.op) {
    case Op::Constant:
    case Op::Bitcast:
      return 0;
    case Op::Sqrt:
      return kDivisionCost;
    case Op::Div:
    case Op::Rem: {
      const bool isFloatDivision = instruction.op == Op::Div && isFloat(kernel_.types[instruction.results[0]]);
      return isFloatDivision || definitions_.integerOf(instruction.operands[1]) ? kDivisionCost : kFunctionCost;
    }
    case Op::Check:
    case Op::If:
    case Op::Loop:
      return kBranchCost;
    default:
      return 1;
  }
}

double Costs::likelyTrips(const Instruction& loop) const {
  const int64_t assumed = std::min(ranges_.mostTrips(loop), kAssumedTrips);
  return static_cast<double>(definitions_.fixedTrips(loop).value_or(assumed));
}

double Costs::likelyRuns(const Instruction& instruction, const Block& block) const {
  if (instruction.op == Op::Loop) return likelyTrips(instruction);
  // Some lane nearly always takes a side, unless it is for one in very many numbers, as a tape's checkpoints are.
  for (const auto& [value, holds] :
       definitions_.implications(instruction.operands[0], &block == &instruction.blocks[0])) {
    const Instruction* test = holds ? definitions_.as(Op::Eq, value) : nullptr;
    const Instruction* bits = test != nullptr ? definitions_.as(Op::And, test->operands[0]) : nullptr;
    if (bits == nullptr || !definitions_.integerOf(test->operands[1])) continue;
    const double numbers = std::exp2(std::popcount<uint64_t>(definitions_.integerOf(bits->operands[1]).value_or(0)));
    if (numbers > kAssumedTrips) return 1 / numbers;
  }
  return 1;
}

double Costs::of(const Instruction& instruction, Sides sides) const {
  const bool runsEach = sides == Sides::All && instruction.op == Op::If;
  double inside = 0;
  for (const Block& block : instruction.blocks)
    inside += of(block, sides) * (runsEach ? 1 : likelyRuns(instruction, block));
  return ofItself(instruction) + std::min(kHighestCost, inside);
}

double Costs::of(const Block& block, Sides sides) const {
  double total = 0;
  for (const Instruction& instruction : block.instructions) total += of(instruction, sides);
  return total;
}

}  // namespace cfopt::kernel

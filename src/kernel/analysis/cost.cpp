#include "kernel/analysis/cost.h"

#include <algorithm>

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

double Costs::likelyTrips(const Instruction& instruction) const {
  if (instruction.op != Op::Loop) return 1;
  const int64_t assumed = std::min(ranges_.mostTrips(instruction), kAssumedTrips);
  return static_cast<double>(definitions_.fixedTrips(instruction).value_or(assumed));
}

double Costs::of(const Instruction& instruction) const {
  double inside = 0;
  for (const Block& block : instruction.blocks) inside += of(block);
  return ofItself(instruction) + std::min(kHighestCost, inside * likelyTrips(instruction));
}

double Costs::of(const Block& block) const {
  double total = 0;
  for (const Instruction& instruction : block.instructions) total += of(instruction);
  return total;
}

}  // namespace cfopt::kernel

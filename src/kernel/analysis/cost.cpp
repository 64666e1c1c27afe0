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

double Costs::likelyTrips(const Instruction& loop) const {
  const int64_t trips = definitions_.fixedTrips(loop).value_or(std::min(ranges_.mostTrips(loop), kAssumedTrips));
  return static_cast<double>(trips);
}

double Costs::of(const Instruction& instruction) const {
  double inside = 0;
  for (const Block& block : instruction.blocks) inside += of(block);
  constexpr double kHighest = 1e30;  // Keeps a nest of endless loops finite.
  return ofItself(instruction) +
         std::min(kHighest, inside * (instruction.op == Op::Loop ? likelyTrips(instruction) : 1));
}

double Costs::of(const Block& block) const {
  double total = 0;
  for (const Instruction& instruction : block.instructions) total += of(instruction);
  return total;
}

}  // namespace cfopt::kernel

// Offsets that are equal are so modulo 2^32, whatever wrapped on the way. A footprint spans far less than that, so its
// form can be compared as plain integers.
#include "kernel/analysis/footprints.h"

#include <cmath>
#include <numeric>

namespace cfopt::kernel {
namespace {

constexpr double kWidestFootprint = 1 << 29;
constexpr int kDeepestSum = 12;

/// A sum of multiples of values, modulo 2^32.
struct WrappedSum {
  uint32_t constant = 0;
  std::map<Value, uint32_t> terms;

  void add(Value value, uint32_t factor, const Kernel& kernel, const Definitions& definitions, int depth = 0) {
    if (const auto known = definitions.integerOf(value)) {
      constant += factor * static_cast<uint32_t>(*known);
      return;
    }
    const Instruction* maker = depth < kDeepestSum ? definitions.of(value) : nullptr;
    const Op op = maker != nullptr ? maker->op : Op::Load;
    const auto addOperand = [&](size_t operand, uint32_t times) {
      add(maker->operands[operand], times, kernel, definitions, depth + 1);
    };
    if (op == Op::Cast && isInteger(kernel.types[maker->operands[0]])) return addOperand(0, factor);
    if (op == Op::Add || op == Op::Sub) {
      addOperand(0, factor);
      return addOperand(1, op == Op::Add ? factor : -factor);
    }
    if (const auto times = op == Op::Mul ? definitions.integerOf(maker->operands[1]) : std::nullopt)
      return addOperand(0, factor * static_cast<uint32_t>(*times));
    terms[value] += factor;
  }
};

/// Rounds down.
int64_t flooredQuotient(int64_t a, int64_t positive) {
  return a / positive - (a % positive < 0 ? 1 : 0);
}

}  // namespace

Footprints::Footprints(const Instruction& loop, const Kernel& kernel, const Facts& facts)
    : kernel_(kernel),
      facts_(facts),
      index_(loop.blocks[0].parameters[0]),
      trips_(facts.definitions.fixedTrips(loop).value()) {
  forEachWithin(loop, [&](const Instruction& inner) {
    inside_.insert(inner.results.begin(), inner.results.end());
    for (const Block& block : inner.blocks) inside_.insert(block.parameters.begin(), block.parameters.end());
    if (isAccess(inner)) accesses_[bufferOf(inner)].emplace(&inner, footprintOf(inner.operands[0]));
  });
}

Footprints::Footprint Footprints::footprintOf(Value offset) const {
  WrappedSum sum;
  sum.add(offset, 1, kernel_, facts_.definitions);
  const int64_t constant = static_cast<int32_t>(sum.constant);
  Footprint found{.step = static_cast<int32_t>(sum.terms[index_]), .near = {constant, constant}};
  const auto magnitude = [](int64_t number) { return std::abs(static_cast<double>(number)); };
  const double span = magnitude(found.step) * magnitude(trips_);
  double reach = span + magnitude(constant);
  for (const auto& [value, wrapped] : sum.terms) {
    const int64_t factor = static_cast<int32_t>(wrapped);
    if (value == index_ || factor == 0) continue;
    if (!inside_.contains(value)) {
      found.outside.emplace(value, factor);
      continue;
    }
    const Range range = facts_.ranges.of(value);
    reach += magnitude(factor) * std::max(magnitude(range.low), magnitude(range.high));
    if (reach > kWidestFootprint) break;
    if (magnitude(factor) >= span) {
      found.far = std::gcd(found.far, factor);
    } else {
      found.near.low += std::min(factor * range.low, factor * range.high);
      found.near.high += std::max(factor * range.low, factor * range.high);
    }
  }
  found.isKnown = reach <= kWidestFootprint;
  return found;
}

bool Footprints::mayMeet(const Footprint& a, const Footprint& b) const {
  if (!a.isKnown || !b.isKnown || a.step == 0 || a.step != b.step || a.outside != b.outside) return true;
  const int64_t step = std::abs(a.step), far = std::gcd(a.far, b.far);
  const int64_t lowest = a.near.low - b.near.high, width = a.near.high - b.near.low - lowest;
  // Whether two different trips are a distance apart that lies in the `width` from `low`.
  const auto bridges = [&](int64_t low) {
    const int64_t first = std::max(-flooredQuotient(-low, step), 1 - trips_);
    const int64_t last = std::min(flooredQuotient(low + width, step), trips_ - 1);
    return first < last || (first == last && first != 0);
  };
  if (far == 0) return bridges(lowest);
  const int64_t least = lowest - flooredQuotient(lowest, far) * far;
  return far < step * trips_ || width >= far || bridges(least) || bridges(least - far) || bridges(least - 2 * far);
}

bool Footprints::areApart(int buffer) const {
  const auto found = accesses_.find(buffer);
  return found == accesses_.end() || std::ranges::none_of(found->second, [&](const auto& store) {
           const auto meets = [&](const auto& other) { return mayMeet(store.second, other.second); };
           return store.first->op == Op::Store && std::ranges::any_of(found->second, meets);
         });
}

bool Footprints::isContiguous(const Instruction& access) const {
  return std::abs(accesses_.at(bufferOf(access)).at(&access).step) <= 1;
}

}  // namespace cfopt::kernel

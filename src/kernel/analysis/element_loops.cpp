#include "kernel/analysis/element_loops.h"

#include <cstdlib>

namespace cfopt::kernel {
namespace {

constexpr double kAssumedLanes = 8;
constexpr int64_t kLargestFactor = INT32_MAX;

bool isBounded(const Affine& form) {
  const auto fits = [](int64_t factor) { return -kLargestFactor <= factor && factor <= kLargestFactor; };
  return fits(form.step) && fits(form.constant) &&
         std::ranges::all_of(form.terms, [&](const auto& term) { return fits(term.second); });
}

Affine addMultiple(Affine sum, const Affine& form, int64_t factor) {
  sum.step += form.step * factor;
  sum.constant += form.constant * factor;
  for (const auto& [value, multiple] : form.terms) sum.terms[value] += multiple * factor;
  return sum;
}

class AffineForms {
 public:
  AffineForms(const Instruction& loop, const Kernel& kernel, const Facts& facts)
      : kernel_(kernel), facts_(facts), outside_(freeValues(loop)) {
    forms_[loop.blocks[0].parameters[0]] = {.step = 1};
    forEachInstruction(loop.blocks[0], [&](const Instruction& instruction) {
      if (!isPure(instruction.op) || !isInteger(kernel_.types[instruction.results[0]])) return;
      if (const auto form = evaluate(instruction); form && isBounded(*form)) forms_[instruction.results[0]] = *form;
    });
  }

  std::map<Value, Affine> take() && { return std::move(forms_); }

 private:
  std::optional<Affine> of(Value value) const {
    if (!isInteger(kernel_.types[value])) return std::nullopt;
    if (const auto constant = facts_.definitions.integerOf(value)) {
      const Affine form{.constant = *constant};
      return isBounded(form) ? std::optional(form) : std::nullopt;
    }
    if (outside_.contains(value)) return Affine{.terms = {{value, 1}}};
    return forms_.contains(value) ? std::optional(forms_.at(value)) : std::nullopt;
  }

  std::optional<Affine> evaluate(const Instruction& instruction) const {
    if (instruction.operands.empty()) return std::nullopt;
    const Value first = instruction.operands.front();
    const std::optional<Affine> a = of(first), b = of(instruction.operands.back());
    if (!a || !b) return std::nullopt;
    switch (instruction.op) {
      case Op::Cast: {
        const bool mayHaveWrapped = kernel_.types[first] == Type::I32 && !facts_.ranges.of(first).within(0, INT32_MAX);
        return mayHaveWrapped ? std::nullopt : a;
      }
      case Op::Add:
        return addMultiple(*a, *b, 1);
      case Op::Sub:
        return addMultiple(*a, *b, -1);
      case Op::Mul:
        return b->step == 0 && b->terms.empty() ? std::optional(addMultiple({}, *a, b->constant)) : std::nullopt;
      default:
        return std::nullopt;
    }
  }

  const Kernel& kernel_;
  const Facts& facts_;
  std::set<Value> outside_;
  std::map<Value, Affine> forms_;
};

/// Whether two different trips never name one element, the one by `a` and the other by `b`.
bool areApart(const Affine& a, const Affine& b, int64_t trips) {
  const int64_t distance = std::abs(a.constant - b.constant), span = std::abs(a.step) * trips;
  return a.step != 0 && a.step == b.step && a.terms == b.terms && span + distance <= INT32_MAX &&
         (distance == 0 || distance % a.step != 0 || distance >= span);
}

bool hasIndependentTrips(const Instruction& loop, const ElementLoop& elements, const Kernel& kernel) {
  std::map<int, std::vector<const Instruction*>> accesses;
  forEachWithin(loop, [&](const Instruction& inner) {
    if (isAccess(inner) && kernel.buffers[bufferOf(inner)].role != Buffer::Role::Sum)
      accesses[bufferOf(inner)].push_back(&inner);
  });
  for (const auto& [buffer, list] : accesses) {
    for (const Instruction* store : list) {
      const auto isApart = [&](const Instruction* other) {
        const auto a = elements.affine.find(store->operands[0]), b = elements.affine.find(other->operands[0]);
        return a != elements.affine.end() && b != elements.affine.end() &&
               areApart(a->second, b->second, elements.trips);
      };
      if (store->op == Op::Store && !std::ranges::all_of(list, isApart)) return false;
    }
  }
  return true;
}

/// The operation of a chain that leads from `parameter` to `yield`, and whose links nothing else uses.
std::optional<Op> reductionOf(Value parameter, Value yield, const Block& body, const Kernel& kernel,
                              const Definitions& definitions) {
  std::optional<Op> op;
  Value link = parameter;
  for (const Instruction& instruction : body.instructions) {
    if (std::ranges::count(instruction.operands, link) == 0) continue;
    constexpr std::array kOperations{Op::Add, Op::Min, Op::Max, Op::And, Op::Or};
    const bool isFree = !isFloat(kernel.types[link]) || instruction.immediate == kInAnyOrder;
    if (definitions.useCount(link) != 1 || std::ranges::count(kOperations, instruction.op) == 0 || !isFree ||
        op.value_or(instruction.op) != instruction.op) {
      return std::nullopt;
    }
    op = instruction.op;
    link = instruction.results[0];
  }
  const bool combinesBits = (op == Op::And || op == Op::Or) && kernel.types[link] != Type::Bool;
  return link == yield && definitions.useCount(link) == 1 && !combinesBits ? op : std::nullopt;
}

void measure(const Instruction& loop, ElementLoop& elements, const Facts& facts) {
  const std::set<Value> outside = freeValues(loop);
  facts.costs.weigh(loop.blocks[0].instructions, 1, [&](const Instruction& inner, double repeats) {
    if (isPure(inner.op) && elements.affine.contains(inner.results[0])) return;  // It folds into an address.
    const bool gathers = isAccess(inner) && !elements.isContiguous(inner) && !outside.contains(inner.operands[0]);
    elements.scalarCost += repeats * facts.costs.ofItself(inner);
    elements.vectorCost += repeats * (gathers ? kGatherCost : facts.costs.ofItself(inner));
  });
}

}  // namespace

bool ElementLoop::isContiguous(const Instruction& access) const {
  const auto form = affine.find(access.operands[0]);
  return form != affine.end() && form->second.step == 1;
}

std::map<Value, Affine> findAffineForms(const Instruction& loop, const Kernel& kernel, const Facts& facts) {
  return AffineForms(loop, kernel, facts).take();
}

bool isLongInnerLoop(const Instruction& loop, const Definitions& definitions) {
  const int64_t trips = definitions.fixedTrips(loop).value_or(0);
  return trips >= kLeastElementTrips && trips <= INT32_MAX / 2 &&
         std::ranges::none_of(loop.blocks[0].instructions, [](const auto& inner) { return contains(inner, Op::Loop); });
}

std::optional<std::vector<Op>> reductionsOf(const Instruction& loop, const Kernel& kernel,
                                            const Definitions& definitions) {
  const Block& body = loop.blocks[0];
  std::vector<Op> reductions;
  for (size_t carry = 1; carry < body.parameters.size(); ++carry) {
    const auto op = reductionOf(body.parameters[carry], body.yields[carry], body, kernel, definitions);
    if (!op) return std::nullopt;
    reductions.push_back(*op);
  }
  return reductions;
}

ElementLoops findElementLoops(const Kernel& kernel, const Facts& facts) {
  ElementLoops found;
  forEachInstruction(kernel.body, [&](const Instruction& loop) {
    if (!isLongInnerLoop(loop, facts.definitions) || contains(loop, Op::Highest)) return;
    auto reductions = reductionsOf(loop, kernel, facts.definitions);
    if (!reductions) return;
    ElementLoop elements{.trips = facts.definitions.fixedTrips(loop).value_or(0),
                         .affine = findAffineForms(loop, kernel, facts),
                         .reductions = std::move(*reductions)};
    measure(loop, elements, facts);
    if (elements.vectorCost < kAssumedLanes * elements.scalarCost && hasIndependentTrips(loop, elements, kernel))
      found.emplace(&loop, std::move(elements));
  });
  return found;
}

}  // namespace cfopt::kernel

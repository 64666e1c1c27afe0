#include <algorithm>

#include "kernel/analysis/cost.h"
#include "kernel/passes/passes.h"
#include "kernel/rewriter.h"

namespace cfopt::kernel {
namespace {

class Carrier : public Rewriter {
 public:
  Carrier(const Kernel& source, double leastSaving) : Rewriter(source), facts_(source), leastSaving_(leastSaving) {}

 private:
  using Key = std::tuple<Op, Type, int64_t, std::vector<Value>>;

  Key keyOf(const Instruction& instruction, std::vector<Value> operands) const {
    const Op op = instruction.op;
    if (op == Op::Add || op == Op::Mul || op == Op::Fma) std::sort(operands.begin(), operands.begin() + 2);
    return {op, source_.types[instruction.results[0]], instruction.immediate, std::move(operands)};
  }

  /// For values of the body, what they will be on the next trip, where this trip has computed that already.
  std::map<Value, Value> findNextValues(const Instruction& loop) const {
    const Block& body = loop.blocks[0];
    const std::set<Value> invariant = freeValues(loop);
    const auto continuing = facts_.definitions.implications(body.yields[0], true);
    std::map<Key, Value> computed;
    for (const Instruction& instruction : body.instructions) {
      if (!isPure(instruction.op)) continue;
      std::vector<Value> operands = instruction.operands;
      for (Value& operand : operands) operand = facts_.definitions.resolve(continuing, operand);
      computed.emplace(keyOf(instruction, operands), instruction.results[0]);
    }
    std::map<Value, Value> next;
    for (size_t i = 1; i < body.yields.size(); ++i) {
      next[body.parameters[i]] = facts_.definitions.resolve(continuing, body.yields[i]);
    }
    for (const Instruction& instruction : body.instructions) {
      if (!isPure(instruction.op)) continue;
      std::vector<Value> operands = instruction.operands;
      for (Value& operand : operands)
        operand = next.contains(operand) ? next[operand] : invariant.contains(operand) ? operand : -1;
      const auto found = computed.find(keyOf(instruction, operands));
      if (found != computed.end() && found->second != instruction.results[0]) {
        next[instruction.results[0]] = found->second;
      }
    }
    for (const Value parameter : body.parameters) next.erase(parameter);
    return next;
  }

  static bool isRepeated(const Instruction& instruction, const std::map<Value, Value>& next) {
    return isPure(instruction.op) && next.contains(instruction.results[0]);
  }

  void rewrite(const Instruction& instruction) override {
    if (isPure(instruction.op) && carried_.contains(instruction.results[0])) return;
    if (instruction.op != Op::Loop) return copy(instruction);
    const Block& body = instruction.blocks[0];
    const std::map<Value, Value> next = findNextValues(instruction);
    std::set<Value> wanted(body.yields.begin(), body.yields.end());
    double saving = 0;
    for (const Instruction& inner : body.instructions) {
      if (isRepeated(inner, next)) {
        saving += facts_.costs.of(inner);
      } else {
        wanted.merge(freeValues(inner));
      }
    }
    std::erase_if(wanted, [&](Value value) { return !next.contains(value); });
    if (wanted.empty() || saving < leastSaving_ * static_cast<double>(wanted.size())) return copy(instruction);
    carry(instruction, next, {wanted.begin(), wanted.end()});
  }

  void carry(const Instruction& loop, const std::map<Value, Value>& next, const std::vector<Value>& wanted) {
    const Block& body = loop.blocks[0];
    std::vector<Value> operands = allMapped(loop.operands);
    bind(after(1, body.parameters), after(2, operands));
    for (const Instruction& inner : body.instructions) {
      if (isRepeated(inner, next)) copy(inner);
    }
    for (const Value value : wanted) operands.push_back(mapped(value));

    const std::vector<Value> parameters = build_.beginLoop(operands[0], operands[1], after(2, operands));
    bind(body.parameters, parameters);
    bind(wanted, after(body.parameters.size(), parameters));
    carried_.insert(wanted.begin(), wanted.end());
    std::vector<Value> yields = inlineBlock(body);
    for (const Value value : wanted) yields.push_back(mapped(next.at(value)));
    bind(loop.results, build_.endLoop(yields[0], after(1, yields)));
  }

  Facts facts_;
  double leastSaving_;
  std::set<Value> carried_;
};

}  // namespace

Kernel carryRepeatedWork(const Kernel& kernel, double leastSaving) {
  return removeDeadCode(Carrier(kernel, leastSaving).run());
}

}  // namespace cfopt::kernel

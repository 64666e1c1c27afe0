#include "kernel/analysis/definitions.h"
#include "kernel/passes/passes.h"
#include "kernel/rewriter.h"

namespace cfopt::kernel {
namespace {

class TripCounter : public Rewriter {
 public:
  TripCounter(const Kernel& source, int ordinal)
      : Rewriter(source), definitions_(source), loop_(*topLevelLoop(source, ordinal)) {}

 private:
  /// A part of the condition that says `counter + 1 < limit`, of a counter that starts from a small constant.
  struct Bound {
    Value test, limit;
    int64_t start;
  };

  std::optional<Bound> findBound() const {
    const Block& body = loop_.blocks[0];
    const std::set<Value> outside = freeValues(loop_);
    for (const auto& [value, holds] : definitions_.implications(body.yields[0], true)) {
      const Instruction* test = holds ? definitions_.as(Op::Lt, value) : nullptr;
      if (test == nullptr || !outside.contains(test->operands[1])) continue;
      const Instruction* step = definitions_.as(Op::Add, test->operands[0]);
      for (size_t i = 1; step != nullptr && i < body.yields.size(); ++i) {
        const auto start = definitions_.integerOf(loop_.operands[i + 1]);
        if (body.yields[i] == test->operands[0] && step->operands[0] == body.parameters[i] &&
            definitions_.integerOf(step->operands[1]) == 1 && start && *start >= 0 && *start < INT32_MAX) {
          return Bound{value, test->operands[1], *start};
        }
      }
    }
    return std::nullopt;
  }

  /// `condition`, if it is taken to be `holds`, less the part that is `test`.
  Value without(Value test, Value condition, bool holds) {
    if (condition == test && holds) return build_.boolean(true);
    const Instruction* definition = definitions_.of(condition);
    if (definition != nullptr && definition->op == Op::Not)
      return build_.apply(Op::Not, without(test, definition->operands[0], !holds));
    if (definition == nullptr || definition->op != (holds ? Op::And : Op::Or)) return mapped(condition);
    if (const auto known = rewritten_.find(condition); known != rewritten_.end()) return known->second;
    const Value first = without(test, definition->operands[0], holds);
    return rewritten_[condition] = build_.apply(definition->op, first, without(test, definition->operands[1], holds));
  }

  void rewrite(const Instruction& instruction) override {
    const auto bound = &instruction == &loop_ ? findBound() : std::nullopt;
    if (!bound) return copy(instruction);
    const std::vector<Value> operands = allMapped(loop_.operands);
    // The first trip does not ask the condition.
    const Value limit = build_.apply(Op::Max, build_.cast(Type::I64, mapped(bound->limit)),
                                     build_.integer(Type::I64, bound->start + 1));
    const Value trips = build_.apply(Op::Sub, limit, build_.integer(Type::I64, bound->start));
    const Block& body = loop_.blocks[0];
    bind(body.parameters, build_.beginLoop(build_.apply(Op::Min, operands[0], trips), operands[1], after(2, operands)));
    const std::vector<Value> yields = inlineBlock(body);
    bind(loop_.results, build_.endLoop(without(bound->test, body.yields[0], true), after(1, yields)));
  }

  Definitions definitions_;
  const Instruction& loop_;
  std::map<Value, Value> rewritten_;  // Parts of the condition, which may share theirs.
};

}  // namespace

Kernel countTrips(const Kernel& kernel, int ordinal) {
  return removeDeadCode(TripCounter(kernel, ordinal).run());
}

}  // namespace cfopt::kernel

#include <utility>

#include "kernel/analysis/cost.h"
#include "kernel/passes/passes.h"
#include "kernel/rewriter.h"

namespace cfopt::kernel {
namespace {

class Simplifier : public Rewriter {
 public:
  explicit Simplifier(const Kernel& source) : Rewriter(source), facts_(source), memory_(source.buffers.size()) {}

 private:
  using Contents = std::map<Value, Value>;  // From an offset to what is there.

  Value mapped(Value value) override {
    const Value replacement = Rewriter::mapped(value);
    const auto known = assumed_.find(replacement);
    return known == assumed_.end() ? replacement : build_.boolean(known->second);
  }

  void rewrite(const Instruction& instruction) override {
    if (instruction.op == Op::If) return rewriteIf(instruction);
    if (instruction.op == Op::Loop) return rewriteLoop(instruction);
    if (isAccess(instruction)) return rewriteAccess(instruction);
    if (instruction.op == Op::Check && !checked_.insert(mapped(instruction.operands[0])).second) return;
    if (!isPure(instruction.op) || isFloat(source_.types[instruction.results[0]])) return copy(instruction);

    const Value result = instruction.results[0];
    const Range range = facts_.ranges.of(result);
    if (range.low == range.high) return bind(result, build_.integer(source_.types[result], range.low));
    if (instruction.op == Op::Min || instruction.op == Op::Max) {
      for (const int side : {0, 1}) {
        const Value lesser = instruction.operands[side], greater = instruction.operands[1 - side];
        if (facts_.ranges.of(lesser).high > facts_.ranges.of(greater).low) continue;
        return bind(result, mapped(instruction.op == Op::Min ? lesser : greater));
      }
    }
    copy(instruction);
  }

  void rewriteAccess(const Instruction& access) {
    Contents& contents = memory_[bufferOf(access)];
    const Value offset = build_.cast(Type::I64, mapped(access.operands[0]));
    if (access.op == Op::Load) {
      if (const auto known = contents.find(offset); known != contents.end()) {
        return bind(access.results[0], known->second);
      }
      copy(access);
      contents[offset] = Rewriter::mapped(access.results[0]);
      return;
    }
    const bool adds = source_.buffers[bufferOf(access)].role == Buffer::Role::Sum;
    if (!adds && contents.contains(offset) && contents[offset] == mapped(access.operands[1])) return;
    copy(access);
    std::erase_if(contents,
                  [&](const auto& entry) { return !build_.isConstant(offset) || !build_.isConstant(entry.first); });
    contents[offset] = build_.narrow(source_.buffers[bufferOf(access)].storage, mapped(access.operands[1]));
  }

  void forgetStoresOf(const Instruction& instruction) {
    for (const int buffer : buffersUsed(instruction, Op::Store)) memory_[buffer].clear();
  }

  /// Inlines a block of `owner` that runs only if the source value `condition` equals `holds`.
  std::vector<Value> inlineAssuming(const Instruction& owner, const Block& block, std::optional<Value> condition,
                                    bool holds) {
    std::map<int, Contents> outerMemory;
    for (const Op op : {Op::Load, Op::Store}) {
      for (const int buffer : buffersUsed(owner, op)) outerMemory[buffer] = memory_[buffer];
    }
    const auto outerAssumed = assumed_;
    const auto outerChecked = checked_;
    if (condition) {
      for (const auto& [value, truth] : facts_.definitions.implications(*condition, holds)) {
        if (!build_.isConstant(mapped(value))) assumed_.emplace(mapped(value), truth);
      }
    }
    std::vector<Value> yields = inlineBlock(block);
    assumed_ = outerAssumed;
    checked_ = outerChecked;
    for (auto& [buffer, contents] : outerMemory) memory_[buffer] = std::move(contents);
    return yields;
  }

  void rewriteIf(const Instruction& branch) {
    const Value condition = mapped(branch.operands[0]);
    if (const auto known = build_.integerOf(condition)) {
      return bind(branch.results, inlineBlock(branch.blocks[*known != 0 ? 0 : 1]));
    }
    const auto firstInside = static_cast<Value>(build_.valueCount());
    build_.beginIf(condition);
    const std::vector<Value> ifTrue = inlineAssuming(branch, branch.blocks[0], branch.operands[0], true);
    build_.beginElse(ifTrue);
    const std::vector<Value> ifFalse = inlineAssuming(branch, branch.blocks[1], branch.operands[0], false);
    std::vector<Value> results = build_.endIf(ifFalse);
    forgetStoresOf(branch);

    const auto isOutside = [&](Value value) { return value < firstInside || build_.isConstant(value); };
    std::map<std::pair<Value, Value>, Value> merged;
    for (size_t i = 0; i < results.size(); ++i) {
      if (isOutside(ifTrue[i]) && isOutside(ifFalse[i])) results[i] = build_.select(condition, ifTrue[i], ifFalse[i]);
      results[i] = merged.emplace(std::pair(ifTrue[i], ifFalse[i]), results[i]).first->second;
    }
    bind(branch.results, results);
  }

  void rewriteLoop(const Instruction& loop) {
    const Block& body = loop.blocks[0];
    const std::vector<Value> operands = allMapped(loop.operands), initial = after(2, operands);
    if (build_.integerOf(operands[0]).value_or(1) <= 0 || build_.integerOf(operands[1]) == 0) {
      return bind(loop.results, initial);
    }
    forgetStoresOf(loop);
    if (facts_.ranges.mostTrips(loop) == 1 || facts_.definitions.integerOf(body.yields[0]) == 0) {
      const Value zero = build_.integer(Type::I64, 0);
      build_.beginIf(build_.apply(Op::And, operands[1], build_.apply(Op::Lt, zero, operands[0])));
      bind(body.parameters[0], zero);
      bind(after(1, body.parameters), initial);
      build_.beginElse(after(1, inlineAssuming(loop, body, std::nullopt, true)));
      return bind(loop.results, build_.endIf(initial));
    }

    std::vector<Value> parameters = build_.beginLoop(operands[0], operands[1], initial);
    const auto continuing = facts_.definitions.implications(body.yields[0], true);
    std::map<std::pair<Value, Value>, size_t> firstLike;
    std::vector<size_t> twin;
    for (size_t i = 0; i < initial.size(); ++i) {
      twin.push_back(firstLike.emplace(std::pair(initial[i], body.yields[i + 1]), i).first->second);
      parameters[i + 1] = startsEveryTripAlike(loop, i, continuing) ? initial[i] : parameters[twin[i] + 1];
    }
    bind(body.parameters, parameters);
    std::vector<Value> yields = inlineAssuming(loop, body, std::nullopt, true);
    for (size_t i = 0; i < initial.size(); ++i) {
      // What the last trip yields only matters to the result.
      bool resultIsUsed = false;
      for (size_t j = i; j < twin.size(); ++j) {
        resultIsUsed |= twin[j] == i && facts_.definitions.useCount(loop.results[j]) > 0;
      }
      if (!resultIsUsed) yields[i + 1] = mapped(facts_.definitions.resolve(continuing, body.yields[i + 1]));
    }
    const std::vector<Value> results = build_.endLoop(yields[0], after(1, yields));
    for (size_t i = 0; i < initial.size(); ++i) {
      bind(loop.results[i], yields[twin[i] + 1] == initial[i] ? initial[i] : results[twin[i]]);
    }
  }

  bool startsEveryTripAlike(const Instruction& loop, size_t carry, const std::map<Value, bool>& continuing) const {
    const Block& body = loop.blocks[0];
    const Value initial = loop.operands[carry + 2];
    const Value next = facts_.definitions.resolve(continuing, body.yields[carry + 1]);
    if (next == initial || next == body.parameters[carry + 1]) return true;
    const auto truth = continuing.find(next);
    return truth != continuing.end() && facts_.definitions.integerOf(initial) == (truth->second ? 1 : 0);
  }

  Facts facts_;
  std::map<Value, bool> assumed_;
  std::set<Value> checked_;  // Not assumed: a sample that fails may run on.
  std::vector<Contents> memory_;
};

}  // namespace

Kernel simplify(const Kernel& kernel) {
  return removeDeadCode(Simplifier(kernel).run());
}

}  // namespace cfopt::kernel

#include "kernel/rewriter.h"

namespace cfopt::kernel {

Rewriter::Rewriter(const Kernel& source) : source_(source), mapping_(source.types.size(), -1) {
  for (const Buffer& buffer : source.buffers) build_.addBuffer(buffer);
}

Kernel Rewriter::run() && {
  inlineBlock(source_.body);
  return std::move(build_).finish();
}

void Rewriter::copy(const Instruction& instruction) {
  const std::vector<Value> operands = allMapped(instruction.operands);
  const int buffer = static_cast<int>(instruction.immediate);
  switch (instruction.op) {
    case Op::Load:
      return bind(instruction.results[0], build_.load(buffer, operands[0]));
    case Op::Store:
      return build_.store(buffer, operands[0], operands[1]);
    case Op::Check:
      return build_.check(operands[0]);
    case Op::Highest:
      return bind(instruction.results[0], build_.highest(operands[0]));
    case Op::If:
      build_.beginIf(operands[0]);
      build_.beginElse(inlineBlock(instruction.blocks[0]));
      return bind(instruction.results, build_.endIf(inlineBlock(instruction.blocks[1])));
    case Op::Loop: {
      const Block& body = instruction.blocks[0];
      bind(body.parameters, build_.beginLoop(operands[0], operands[1], after(2, operands)));
      const std::vector<Value> yields = inlineBlock(body);
      return bind(instruction.results, build_.endLoop(yields[0], after(1, yields)));
    }
    default: {
      const Value result = instruction.results[0];
      const Type type = source_.types[result];
      bind(result, instruction.op == Op::Constant ? build_.constant(type, instruction.immediate)
                                                  : build_.pure(instruction.op, operands, type, instruction.immediate));
    }
  }
}

std::vector<Value> Rewriter::inlineBlock(const Block& block) {
  const int outerLine = build_.line();
  for (const Instruction& instruction : block.instructions) {
    build_.setLine(instruction.line);
    rewrite(instruction);
  }
  build_.setLine(outerLine);
  return allMapped(block.yields);
}

std::vector<Value> Rewriter::allMapped(std::span<const Value> values) {
  std::vector<Value> replacements;
  replacements.reserve(values.size());
  for (const Value value : values) replacements.push_back(mapped(value));
  return replacements;
}

void Rewriter::bind(std::span<const Value> old, std::span<const Value> replacements) {
  for (size_t i = 0; i < old.size(); ++i) bind(old[i], replacements[i]);
}

}  // namespace cfopt::kernel

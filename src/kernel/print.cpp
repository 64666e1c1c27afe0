#include "kernel/print.h"

#include <fmt/format.h>
#include <bit>
#include <cmath>
#include <span>

namespace cfopt::kernel {
namespace {

class Printer {
 public:
  explicit Printer(const Kernel& kernel) : kernel_(kernel), names_(kernel.types.size(), "?") {}

  std::string run() && {
    text_ = "kernel version 1\n";
    for (size_t number = 0; number < kernel_.buffers.size(); ++number) {
      const Buffer& buffer = kernel_.buffers[number];
      text_ += fmt::format("{} @{}: {}[{}]", nameOf(buffer.role), number, nameOf(buffer.storage), buffer.size);
      if (buffer.sampleStride) text_ += fmt::format(" stride {}", *buffer.sampleStride);
      if (buffer.isParameter) text_ += " parameter";
      text_ += buffer.name.empty() ? "\n" : "  # " + buffer.name + "\n";
    }
    write(kernel_.body, "");
    return std::move(text_);
  }

 private:
  static std::string literal(Type type, int64_t immediate) {
    if (type == Type::Bool) return immediate != 0 ? "true" : "false";
    if (isInteger(type)) return fmt::format("{}:{}", immediate, nameOf(type));
    const auto real = std::bit_cast<double>(immediate);
    if (std::isnan(real)) return fmt::format("nan({:x}):{}", static_cast<uint64_t>(immediate), nameOf(type));
    return type == Type::F32 ? fmt::format("{}:f32", static_cast<float>(real)) : fmt::format("{}:f64", real);
  }

  std::string uses(std::span<const Value> values) const {
    std::string list;
    for (const Value value : values) list += (list.empty() ? "" : ", ") + names_.at(value);
    return list;
  }

  std::string definitions(std::span<const Value> values) {
    std::string list;
    for (const Value value : values) {
      names_.at(value) = fmt::format("%{}", nextName_++);
      list += fmt::format("{}{}: {}", list.empty() ? "" : ", ", names_[value], nameOf(kernel_.types[value]));
    }
    return list;
  }

  void write(const Block& block, const std::string& indent) {
    for (const Instruction& instruction : block.instructions) write(instruction, indent);
    if (!block.yields.empty()) text_ += indent + "yield " + uses(block.yields) + "\n";
  }

  void write(const Instruction& instruction, const std::string& indent) {
    const Op op = instruction.op;
    if (op == Op::Constant) {
      const Value result = instruction.results.at(0);
      names_.at(result) = literal(kernel_.types[result], instruction.immediate);
      return;
    }
    text_ += indent + definitions(instruction.results) + (instruction.results.empty() ? "" : " = ");
    text_ += nameOf(op);
    if ((op == Op::Add || op == Op::Min || op == Op::Max) && instruction.immediate == kInAnyOrder)
      text_ += ".unordered";
    if (op == Op::Load || op == Op::Store) text_ += fmt::format(" @{},", instruction.immediate);
    if (op == Op::Narrow) text_ += fmt::format(" {},", nameOf(static_cast<Storage>(instruction.immediate)));
    text_ += " " + uses(instruction.operands);
    if (op == Op::Loop) text_ += " as (" + definitions(instruction.blocks.at(0).parameters) + ")";
    if (!instruction.blocks.empty()) text_ += " {";
    text_ += instruction.line == 0 ? "\n" : fmt::format("  # line {}\n", instruction.line);
    for (const Block& block : instruction.blocks) {
      write(block, indent + "  ");
      text_ += indent + (&block == &instruction.blocks.back() ? "}\n" : "} else {\n");
    }
  }

  const Kernel& kernel_;
  std::vector<std::string> names_;
  int nextName_ = 0;
  std::string text_;
};

}  // namespace

std::string print(const Kernel& kernel) {
  return Printer(kernel).run();
}

}  // namespace cfopt::kernel

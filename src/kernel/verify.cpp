#include "kernel/verify.h"

#include <algorithm>
#include <stdexcept>

namespace cfopt::kernel {
namespace {

bool isWellTyped(Op op, std::span<const Value> operands, Type result, int64_t immediate,
                 const std::vector<Type>& types) {
  if (!isPure(op) || std::ssize(operands) != arityOf(op)) return false;
  if (op == Op::Constant) return true;
  const Type type = types.at(operands.back());
  if (op == Op::Select) return types.at(operands[0]) == Type::Bool && types.at(operands[1]) == type && result == type;
  if (op == Op::Cast) return true;
  if (op == Op::Bitcast) {
    return isFloat(type) != isFloat(result) && bytesOf(storageOf(type)) == bytesOf(storageOf(result));
  }
  if (!std::ranges::all_of(operands, [&](Value operand) { return types.at(operand) == type; })) return false;
  if (isComparison(op)) return result == Type::Bool;
  if (result != type) return false;
  if (op == Op::Narrow) return loadedType(static_cast<Storage>(immediate)) == type;
  if (op >= Op::Fma) return isFloat(type);
  if (op >= Op::Shl) return isInteger(type);
  if (op >= Op::And) return !isFloat(type);
  return type != Type::Bool || op == Op::Min || op == Op::Max;
}

class Verifier {
 public:
  explicit Verifier(const Kernel& kernel) : kernel_(kernel), states_(kernel.types.size()) {}

  void run() {
    for (const Buffer& buffer : kernel_.buffers) {
      require(buffer.size >= 0, "a buffer has a negative size");
      require(buffer.role != Buffer::Role::Private || buffer.storage == storageOf(loadedType(buffer.storage)),
              "a private buffer has a narrow storage");
      require(buffer.role != Buffer::Role::Sum || buffer.storage >= Storage::F32, "a sum is not of F32 or F64");
    }
    visit(kernel_.body, {}, {});
  }

 private:
  enum class State : uint8_t { Unseen, InScope, Gone };

  void require(bool condition, const char* what) const {
    if (condition) return;
    const std::string where = current_ == nullptr ? "" : " at " + std::string(nameOf(current_->op));
    throw std::logic_error(std::string("invalid kernel: ") + what + where);
  }

  std::vector<Type> typesOf(std::span<const Value> values) const {
    std::vector<Type> types;
    for (const Value value : values) types.push_back(kernel_.types.at(value));
    return types;
  }

  void move(std::span<const Value> values, State from, State to, const char* otherwise) {
    for (const Value value : values) {
      require(value >= 0 && value < std::ssize(states_) && states_[value] == from, otherwise);
      states_[value] = to;
    }
  }
  void define(std::span<const Value> values) {
    move(values, State::Unseen, State::InScope, "a value is defined twice");
  }
  void use(std::span<const Value> values) { move(values, State::InScope, State::InScope, "a value is out of scope"); }

  void visit(const Block& block, const std::vector<Type>& parameters, const std::vector<Type>& yields) {
    const Instruction* owner = current_;
    define(block.parameters);
    for (const Instruction& instruction : block.instructions) {
      current_ = &instruction;
      use(instruction.operands);
      visit(instruction);
      define(instruction.results);
    }
    current_ = owner;
    use(block.yields);
    require(typesOf(block.parameters) == parameters && typesOf(block.yields) == yields, "a block has the wrong types");
    for (const Value value : block.parameters) states_[value] = State::Gone;
    for (const Instruction& instruction : block.instructions) {
      for (const Value value : instruction.results) states_[value] = State::Gone;
    }
  }

  void visit(const Instruction& instruction) {
    const Op op = instruction.op;
    const std::vector<Type> operands = typesOf(instruction.operands), results = typesOf(instruction.results);
    require(instruction.blocks.size() == (op == Op::If ? 2 : static_cast<size_t>(op == Op::Loop)), "wrong block count");
    if (isPure(op)) {
      require(results.size() == 1, "wrong result count");
      verifyPure(op, instruction.operands, results[0], instruction.immediate, kernel_.types);
    } else if (op == Op::Load || op == Op::Store) {
      visitAccess(instruction, operands, results);
    } else if (op == Op::Highest) {
      require(operands == std::vector{Type::I64} && results == operands, "wrong operands or results");
    } else if (op == Op::Loop) {
      const auto before = [&](std::vector<Type> first) {
        first.insert(first.end(), results.begin(), results.end());
        return first;
      };
      require(operands == before({Type::I64, Type::Bool}), "wrong operands");
      visit(instruction.blocks[0], before({Type::I64}), before({Type::Bool}));
    } else {
      require(operands == std::vector{Type::Bool} && (op == Op::If || results.empty()), "wrong operands or results");
      for (const Block& side : instruction.blocks) visit(side, {}, results);
    }
  }

  void visitAccess(const Instruction& access, const std::vector<Type>& operands, const std::vector<Type>& results) {
    require(access.immediate >= 0 && access.immediate < std::ssize(kernel_.buffers), "no such buffer");
    const Buffer& buffer = kernel_.buffers[access.immediate];
    const Type element = loadedType(buffer.storage);
    require(!operands.empty() && isInteger(operands[0]), "an offset is no integer");
    if (access.op == Op::Load) {
      require(operands.size() == 1 && results == std::vector{element}, "wrong operands or results");
      require(buffer.role != Buffer::Role::Output && buffer.role != Buffer::Role::Sum, "an output is read");
    } else {
      require(operands.size() == 2 && operands[1] == element && results.empty(), "wrong operands or results");
      require(buffer.role != Buffer::Role::Shared && buffer.role != Buffer::Role::Input, "an input is written");
    }
  }

  const Kernel& kernel_;
  std::vector<State> states_;
  const Instruction* current_ = nullptr;
};

}  // namespace

void verify(const Kernel& kernel) {
  Verifier(kernel).run();
}

void verifyPure(Op op, std::span<const Value> operands, Type result, int64_t immediate,
                const std::vector<Type>& types) {
  if (isWellTyped(op, operands, result, immediate, types)) return;
  std::string message = "invalid kernel: " + std::string(nameOf(op)) + " cannot give " + std::string(nameOf(result));
  for (const Value operand : operands) message.append(" from ").append(nameOf(types.at(operand)));
  throw std::logic_error(message);
}

}  // namespace cfopt::kernel

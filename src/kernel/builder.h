// Builds a kernel from top to bottom. It folds constants, applies the identities that are exact for every input, and
// reuses an equal pure value that is still in scope, so a call may add no instruction at all.
#pragma once

#include <array>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "kernel/ir.h"

namespace cfopt::kernel {

/// A copy is a checkpoint: assign it back to undo what was built since. Misuse throws std::logic_error.
class Builder {
 public:
  Builder();

  /// Gives the buffer's number. Buffers may be added and edited at any time.
  int addBuffer(Buffer buffer);
  Buffer& buffer(int number) { return kernel_.buffers.at(number); }
  const std::vector<Buffer>& buffers() const { return kernel_.buffers; }

  /// The source line of the instructions that follow.
  void setLine(int line) { line_ = line; }
  int line() const { return line_; }

  // Constants are in scope everywhere. The number is converted to `type` as by Cast.
  Value boolean(bool value) { return integer(Type::Bool, value ? 1 : 0); }
  Value integer(Type type, int64_t value);
  Value real(Type type, double value);
  /// From the `immediate` of a Constant.
  Value constant(Type type, int64_t immediate);

  /// Any pure operation but Constant, Cast, Bitcast and Narrow.
  Value apply(Op op, Value a) { return pure(op, std::array{a}); }
  Value apply(Op op, Value a, Value b) { return pure(op, std::array{a, b}); }
  Value apply(Op op, Value a, Value b, Value c) { return pure(op, std::array{a, b, c}); }
  Value select(Value condition, Value ifTrue, Value ifFalse) { return apply(Op::Select, condition, ifTrue, ifFalse); }
  Value cast(Type type, Value value);
  Value bitcast(Value value);
  Value narrow(Storage storage, Value value);
  /// Any pure operation but Constant, with the result type and the `immediate` of its instruction.
  Value pure(Op op, std::span<const Value> operands, Type type, int64_t immediate);

  /// For the rest of this scope, computing the pure `value` again gives `equal`. No effect if the scope has not made
  /// it.
  void equate(Value value, Value equal);

  Value load(int buffer, Value offset);
  void store(int buffer, Value offset, Value value);
  void check(Value condition);
  Value highest(Value number);

  // beginIf, the first side, beginElse, the second side, endIf.
  void beginIf(Value condition);
  void beginElse(std::vector<Value> thenYields = {});
  std::vector<Value> endIf(std::vector<Value> elseYields = {});

  /// Gives the body's parameters: the index, then the carried values.
  std::vector<Value> beginLoop(Value trips, Value condition, const std::vector<Value>& carried = {});
  std::vector<Value> endLoop(Value condition, const std::vector<Value>& carried = {});

  Type typeOf(Value value) const { return kernel_.types.at(value); }
  bool isConstant(Value value) const { return is(value, Op::Constant); }
  /// The value of a constant of type Bool, I32 or I64.
  std::optional<int64_t> integerOf(Value value) const;
  /// The value of a constant of type F32 or F64.
  std::optional<double> realOf(Value value) const;

  /// How a value was computed. For one that is not pure, `op` is Load, Highest, If or Loop and there are no operands.
  struct Expression {
    Op op;
    Type type;
    std::array<Value, 3> operands{-1, -1, -1};
    int64_t immediate = 0;

    auto operator<=>(const Expression&) const = default;
  };
  Expression expressionOf(Value value) const { return expressions_.at(value); }
  bool is(Value value, Op op) const { return expressions_.at(value).op == op; }

  /// The number of values made so far: a measure of the kernel's size.
  size_t valueCount() const { return kernel_.types.size(); }

  Kernel finish() &&;

 private:
  struct Scope {
    Instruction owner{};  // The unfinished If or Loop.
    Block block;
    std::vector<Expression> known;
  };

  Value pure(Op op, std::span<const Value> operands);
  Value newValue(const Expression& expression);
  Value intern(const Expression& expression);
  void append(Instruction instruction);
  Instruction closeScope(Op owner, std::vector<Value> yields);

  Kernel kernel_;  // Its body holds the constants until the end.
  std::vector<Expression> expressions_;
  std::map<Expression, Value> known_;
  std::vector<Scope> scopes_;
  int line_ = 0;
};

}  // namespace cfopt::kernel

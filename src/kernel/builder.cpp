#include "kernel/builder.h"

#include <algorithm>
#include <bit>
#include <stdexcept>

#include "kernel/fold.h"
#include "kernel/identities.h"
#include "kernel/verify.h"

namespace cfopt::kernel {
namespace {

void requireOfCaller(bool condition, const char* what) {
  if (!condition) throw std::logic_error(std::string("kernel builder: ") + what);
}

bool commutes(Op op) {
  return op == Op::Add || op == Op::Mul || op == Op::And || op == Op::Or || op == Op::Xor || op == Op::Eq ||
         op == Op::Ne || op == Op::Fma;
}

}  // namespace

Builder::Builder() : scopes_(1) {}

int Builder::addBuffer(Buffer buffer) {
  kernel_.buffers.push_back(std::move(buffer));
  return static_cast<int>(kernel_.buffers.size()) - 1;
}

Value Builder::integer(Type type, int64_t value) {
  return constant(type, foldCast(Type::I64, type, value));
}

Value Builder::real(Type type, double value) {
  return constant(type, foldCast(Type::F64, type, std::bit_cast<int64_t>(value)));
}

Value Builder::constant(Type type, int64_t immediate) {
  const Expression expression{.op = Op::Constant, .type = type, .immediate = immediate};
  const auto [place, isNew] = known_.try_emplace(expression);
  if (isNew) {
    place->second = newValue(expression);
    kernel_.body.instructions.push_back({.op = Op::Constant, .results = {place->second}, .immediate = immediate});
  }
  return place->second;
}

Value Builder::cast(Type type, Value value) {
  return pure(Op::Cast, std::array{value}, type, 0);
}

Value Builder::bitcast(Value value) {
  constexpr std::array kCounterpart{Type::Bool, Type::F32, Type::F64, Type::I32, Type::I64};
  return pure(Op::Bitcast, std::array{value}, kCounterpart.at(static_cast<size_t>(typeOf(value))), 0);
}

Value Builder::narrow(Storage storage, Value value) {
  return pure(Op::Narrow, std::array{value}, typeOf(value), static_cast<int64_t>(storage));
}

Value Builder::pure(Op op, std::span<const Value> operands) {
  requireOfCaller(op != Op::Cast && op != Op::Bitcast && op != Op::Narrow, "this operation has its own method");
  return pure(op, operands, isComparison(op) ? Type::Bool : typeOf(operands.back()), 0);
}

Value Builder::pure(Op op, std::span<const Value> operands, Type type, int64_t immediate) {
  verifyPure(op, operands, type, immediate, kernel_.types);
  Expression expression{.op = op, .type = type, .immediate = immediate};
  std::ranges::copy(operands, expression.operands.begin());

  if (std::ranges::all_of(operands, [&](Value operand) { return isConstant(operand); })) {
    std::array<int64_t, 3> immediates{};
    for (size_t i = 0; i < operands.size(); ++i) immediates[i] = expressions_[operands[i]].immediate;
    if (const auto folded = fold(op, typeOf(operands.back()), type, immediates, immediate)) {
      return constant(type, *folded);
    }
  }
  if (commutes(op)) {
    // A constant comes second, so that each identity needs one form.
    const auto rank = [&](Value value) { return std::pair(isConstant(value), value); };
    if (rank(operands[1]) < rank(operands[0])) std::swap(expression.operands[0], expression.operands[1]);
  }
  if (const auto simpler = applyIdentities(*this, expression)) return *simpler;
  return intern(expression);
}

void Builder::equate(Value value, Value equal) {
  if (std::ranges::count(scopes_.back().known, expressions_.at(value)) > 0) known_.at(expressions_[value]) = equal;
}

Value Builder::load(int buffer, Value offset) {
  requireOfCaller(isInteger(typeOf(offset)), "an offset must be an integer");
  const Value result = newValue({.op = Op::Load, .type = loadedType(kernel_.buffers.at(buffer).storage)});
  append({.op = Op::Load, .operands = {offset}, .results = {result}, .immediate = buffer});
  return result;
}

void Builder::store(int buffer, Value offset, Value value) {
  requireOfCaller(isInteger(typeOf(offset)), "an offset must be an integer");
  requireOfCaller(typeOf(value) == loadedType(kernel_.buffers.at(buffer).storage), "a store of the wrong type");
  append({.op = Op::Store, .operands = {offset, value}, .immediate = buffer});
}

void Builder::check(Value condition) {
  requireOfCaller(typeOf(condition) == Type::Bool, "a condition must be a Bool");
  if (integerOf(condition) != 1) append({.op = Op::Check, .operands = {condition}});
}

Value Builder::highest(Value number) {
  requireOfCaller(typeOf(number) == Type::I64, "Highest takes an I64");
  if (isConstant(number)) return number;
  const Value result = newValue({.op = Op::Highest, .type = Type::I64});
  append({.op = Op::Highest, .operands = {number}, .results = {result}});
  return result;
}

void Builder::beginIf(Value condition) {
  requireOfCaller(typeOf(condition) == Type::Bool, "a condition must be a Bool");
  scopes_.push_back({.owner = {.op = Op::If, .operands = {condition}, .line = line_}});
}

void Builder::beginElse(std::vector<Value> thenYields) {
  Instruction branch = closeScope(Op::If, std::move(thenYields));
  requireOfCaller(branch.blocks.size() == 1, "an If has two sides");
  scopes_.push_back({.owner = std::move(branch)});
}

std::vector<Value> Builder::endIf(std::vector<Value> elseYields) {
  Instruction branch = closeScope(Op::If, std::move(elseYields));
  if (branch.blocks.size() == 1) branch.blocks.emplace_back();
  requireOfCaller(branch.blocks[0].yields.size() == branch.blocks[1].yields.size(), "the sides yield different counts");
  for (const Value yield : branch.blocks[0].yields) branch.results.push_back(newValue({Op::If, typeOf(yield)}));
  std::vector<Value> results = branch.results;
  scopes_.back().block.instructions.push_back(std::move(branch));
  return results;
}

std::vector<Value> Builder::beginLoop(Value trips, Value condition, const std::vector<Value>& carried) {
  requireOfCaller(typeOf(trips) == Type::I64 && typeOf(condition) == Type::Bool, "a Loop takes an I64 and a Bool");
  Scope scope{.owner = {.op = Op::Loop, .operands = {trips, condition}, .line = line_}};
  scope.block.parameters.push_back(newValue({Op::Loop, Type::I64}));
  for (const Value initial : carried) {
    scope.owner.operands.push_back(initial);
    scope.block.parameters.push_back(newValue({Op::Loop, typeOf(initial)}));
  }
  scopes_.push_back(std::move(scope));
  return scopes_.back().block.parameters;
}

std::vector<Value> Builder::endLoop(Value condition, const std::vector<Value>& carried) {
  std::vector<Value> yields{condition};
  yields.insert(yields.end(), carried.begin(), carried.end());
  Instruction loop = closeScope(Op::Loop, std::move(yields));
  requireOfCaller(carried.size() + 2 == loop.operands.size(), "a Loop yields what it carries");
  for (const Value yield : carried) loop.results.push_back(newValue({Op::Loop, typeOf(yield)}));
  std::vector<Value> results = loop.results;
  scopes_.back().block.instructions.push_back(std::move(loop));
  return results;
}

std::optional<int64_t> Builder::integerOf(Value value) const {
  if (!isConstant(value) || isFloat(typeOf(value))) return std::nullopt;
  return expressions_[value].immediate;
}

std::optional<double> Builder::realOf(Value value) const {
  if (!isConstant(value) || !isFloat(typeOf(value))) return std::nullopt;
  return std::bit_cast<double>(expressions_[value].immediate);
}

Kernel Builder::finish() && {
  requireOfCaller(scopes_.size() == 1, "an If or a Loop is still open");
  std::ranges::move(scopes_[0].block.instructions, std::back_inserter(kernel_.body.instructions));
  return std::move(kernel_);
}

Value Builder::newValue(const Expression& expression) {
  kernel_.types.push_back(expression.type);
  expressions_.push_back(expression);
  return static_cast<Value>(kernel_.types.size()) - 1;
}

Value Builder::intern(const Expression& expression) {
  const auto [place, isNew] = known_.try_emplace(expression);
  if (isNew) {
    place->second = newValue(expression);
    scopes_.back().known.push_back(expression);
    append({.op = expression.op,
            .operands = {expression.operands.begin(), expression.operands.begin() + arityOf(expression.op)},
            .results = {place->second},
            .immediate = expression.immediate});
  }
  return place->second;
}

void Builder::append(Instruction instruction) {
  instruction.line = line_;
  scopes_.back().block.instructions.push_back(std::move(instruction));
}

Instruction Builder::closeScope(Op owner, std::vector<Value> yields) {
  requireOfCaller(scopes_.size() > 1 && scopes_.back().owner.op == owner, "no such If or Loop is open");
  Scope scope = std::move(scopes_.back());
  scopes_.pop_back();
  for (const Expression& expression : scope.known) known_.erase(expression);
  scope.block.yields = std::move(yields);
  scope.owner.blocks.push_back(std::move(scope.block));
  return std::move(scope.owner);
}

}  // namespace cfopt::kernel

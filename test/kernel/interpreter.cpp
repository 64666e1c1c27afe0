#include "interpreter.h"

#include <array>
#include <bit>
#include <cmath>
#include <map>
#include <stdexcept>

namespace cfopt::testing {
namespace {

using kernel::Op;
using kernel::Storage;
using kernel::Type;

template <class T>
T get(const void* address) {
  T value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

template <class T>
void put(void* address, T value) {
  std::memcpy(address, &value, sizeof value);
}

Number ofType(Type type, int64_t integer) {
  if (type == Type::Bool) return {integer & 1};
  return {type == Type::I32 ? static_cast<int32_t>(integer) : integer};
}

Number convert(Number number, Type from, Type to) {
  if (to == Type::Bool) return {number.integer != 0 || number.real != 0 ? 1 : 0};
  if (to == Type::F32) return {0, isFloat(from) ? static_cast<float>(number.real) : static_cast<float>(number.integer)};
  if (to == Type::F64) return {0, isFloat(from) ? number.real : static_cast<double>(number.integer)};
  if (!isFloat(from)) return ofType(to, number.integer);
  const int64_t lowest = to == Type::I32 ? INT32_MIN : INT64_MIN;
  return {std::abs(number.real) < -static_cast<double>(lowest) ? static_cast<int64_t>(number.real) : lowest};
}

// clang-format off
__int128 onIntegers(Op op, __int128 a, __int128 b) {
  switch (op) {
    case Op::Add: return a + b;
    case Op::Sub: return a - b;
    case Op::Mul: return a * b;
    case Op::Neg: return -a;
    case Op::Abs: return a < 0 ? -a : a;
    case Op::Min: return std::min(a, b);
    case Op::Max: return std::max(a, b);
    case Op::Div: return b == 0 ? 0 : a / b;
    case Op::Rem: return b == 0 ? 0 : a % b;
    case Op::And: return a & b;
    case Op::Or: return a | b;
    case Op::Xor: return a ^ b;
    case Op::Shl: return a << (b & 63);
    case Op::Shr: return a >> (b & 63);
    default: return ~a;
  }
}

template <class T>
T onFloats(Op op, T a, T b, T c) {
  switch (op) {
    case Op::Add: return a + b;
    case Op::Sub: return a - b;
    case Op::Mul: return a * b;
    case Op::Div: return a / b;
    case Op::Rem: return std::fmod(a, b);
    case Op::Neg: return -a;
    case Op::Abs: return std::abs(a);
    case Op::Min: return std::isunordered(a, b) ? NAN : std::min(a, b);
    case Op::Max: return std::isunordered(a, b) ? NAN : std::max(a, b);
    case Op::Fma: return std::fma(a, b, c);
    case Op::Sqrt: return std::sqrt(a);
    case Op::Floor: return std::floor(a);
    case Op::Ceil: return std::ceil(a);
    case Op::Trunc: return std::trunc(a);
    case Op::RoundEven: return std::rint(a);
    case Op::CopySign: return std::copysign(a, b);
    default: return static_cast<T>(exactFunction(op, a, b));
  }
}
// clang-format on

struct CheckFailed {};

class Interpreter {
 public:
  Interpreter(const kernel::Kernel& kernel, Batch& batch, int64_t sample)
      : kernel_(kernel), values_(kernel.types.size()) {
    size_t position = 0;
    for (const kernel::Buffer& buffer : kernel.buffers) {
      if (buffer.role == kernel::Buffer::Role::Private) {
        starts_.push_back(scratch_.emplace_back(buffer.size * bytesOf(buffer.storage)).data());
      } else {
        starts_.push_back(batch.bytes[position].data() + sample * batch.strides[position] * bytesOf(buffer.storage));
        ++position;
      }
    }
  }

  std::vector<Number> run(const kernel::Block& block) {
    for (const kernel::Instruction& instruction : block.instructions) run(instruction);
    return read(block.yields);
  }

 private:
  std::vector<Number> read(const std::vector<kernel::Value>& values) const {
    std::vector<Number> numbers;
    numbers.reserve(values.size());
    for (const kernel::Value value : values) numbers.push_back(values_[value]);
    return numbers;
  }

  /// From the last of `numbers`.
  void assign(const std::vector<kernel::Value>& values, const std::vector<Number>& numbers) {
    for (size_t i = 0; i < values.size(); ++i) values_[values[i]] = numbers[numbers.size() - values.size() + i];
  }

  void run(const kernel::Instruction& instruction) {
    const std::vector<Number> operands = read(instruction.operands);
    if (isPure(instruction.op)) {
      values_[instruction.results[0]] = evaluate(instruction, operands);
    } else if (instruction.op == Op::Check) {
      if (operands[0].integer == 0) throw CheckFailed();
    } else if (instruction.op == Op::Highest) {
      assign(instruction.results, operands);
    } else if (instruction.op == Op::If) {
      assign(instruction.results, run(instruction.blocks[operands[0].integer != 0 ? 0 : 1]));
    } else if (instruction.op == Op::Loop) {
      std::vector<Number> state(operands.begin() + 1, operands.end());
      for (int64_t index = 0; index < operands[0].integer && state[0].integer != 0; ++index) {
        state[0] = {index};
        assign(instruction.blocks[0].parameters, state);
        state = run(instruction.blocks[0]);
      }
      assign(instruction.results, state);
    } else {
      const kernel::Buffer& buffer = kernel_.buffers[instruction.immediate];
      if (operands[0].integer < 0 || operands[0].integer >= buffer.size) throw std::out_of_range("offset");
      uint8_t* address = starts_[instruction.immediate] + operands[0].integer * bytesOf(buffer.storage);
      if (instruction.op == Op::Store) return writeElement(buffer.storage, address, operands[1]);
      values_[instruction.results[0]] = readElement(buffer.storage, address);
    }
  }

  Number evaluate(const kernel::Instruction& instruction, std::vector<Number> operands) const {
    const Op op = instruction.op;
    const Type type = kernel_.types[instruction.results[0]];
    if (op == Op::Constant) return readElement(isFloat(type) ? Storage::F64 : Storage::I64, &instruction.immediate);
    const Type from = kernel_.types[instruction.operands[0]];
    operands.resize(3);
    const Number a = operands[0], b = operands[1], c = operands[2];
    if (op == Op::Select) return a.integer != 0 ? b : c;
    if (op == Op::Cast) return convert(a, from, type);
    if (op == Op::Bitcast || op == Op::Narrow) {
      const auto narrow = static_cast<Storage>(instruction.immediate);
      uint64_t memory = 0;
      writeElement(op == Op::Narrow ? narrow : storageOf(from), &memory, a);
      return readElement(op == Op::Narrow ? narrow : storageOf(type), &memory);
    }
    if (isComparison(op)) {
      const std::partial_ordering order = isFloat(from) ? a.real <=> b.real : a.integer <=> b.integer;
      const std::array truths{std::is_eq(order), std::is_neq(order), std::is_lt(order), std::is_lteq(order)};
      return {truths.at(static_cast<int>(op) - static_cast<int>(Op::Eq)) ? 1 : 0};
    }
    if (type == Type::F32) return {0, onFloats<float>(op, a.real, b.real, c.real)};
    if (type == Type::F64) return {0, onFloats<double>(op, a.real, b.real, c.real)};
    return ofType(type, static_cast<int64_t>(onIntegers(op, a.integer, b.integer)));
  }

  const kernel::Kernel& kernel_;
  std::vector<Number> values_;
  std::vector<std::vector<uint8_t>> scratch_;
  std::vector<uint8_t*> starts_;
};

uint16_t toBFloat16(float real) {
  const auto bits = std::bit_cast<uint32_t>(real);
  const uint32_t kept = bits >> 16, lost = bits & 0xffff;
  if (std::isnan(real)) return 0x7fc0;
  return kept + (lost > 0x8000 || (lost == 0x8000 && kept % 2 == 1) ? 1 : 0);
}

}  // namespace

// clang-format off
Number readElement(Storage storage, const void* address) {
  switch (storage) {
    case Storage::Bool: case Storage::U8: return {get<uint8_t>(address)};
    case Storage::I8: return {get<int8_t>(address)};
    case Storage::I16: return {get<int16_t>(address)};
    case Storage::I32: return {get<int32_t>(address)};
    case Storage::I64: return {get<int64_t>(address)};
    case Storage::F16: return {0, static_cast<float>(get<_Float16>(address))};
    case Storage::BF16: return {0, std::bit_cast<float>(uint32_t{get<uint16_t>(address)} << 16)};
    case Storage::F32: return {0, get<float>(address)};
    default: return {0, get<double>(address)};
  }
}

void writeElement(Storage storage, void* address, Number number) {
  switch (storage) {
    case Storage::F16: return put(address, static_cast<_Float16>(static_cast<float>(number.real)));
    case Storage::BF16: return put(address, toBFloat16(static_cast<float>(number.real)));
    case Storage::F32: return put(address, static_cast<float>(number.real));
    case Storage::F64: return put(address, number.real);
    default: std::memcpy(address, &number.integer, bytesOf(storage));
  }
}
// clang-format on

long double exactFunction(Op op, long double a, long double b) {
  static const std::map<Op, long double (*)(long double)> kUnary{
      {Op::Exp, expl},     {Op::Exp2, exp2l},    {Op::Expm1, expm1l}, {Op::Log, logl},     {Op::Log2, log2l},
      {Op::Log10, log10l}, {Op::Log1p, log1pl},  {Op::Sin, sinl},     {Op::Cos, cosl},     {Op::Tan, tanl},
      {Op::Asin, asinl},   {Op::Acos, acosl},    {Op::Atan, atanl},   {Op::Sinh, sinhl},   {Op::Cosh, coshl},
      {Op::Tanh, tanhl},   {Op::Asinh, asinhl},  {Op::Acosh, acoshl}, {Op::Atanh, atanhl}, {Op::Erf, erfl},
      {Op::Erfc, erfcl},   {Op::Lgamma, lgammal}};
  if (op == Op::Pow) return std::pow(a, b);
  if (op == Op::Hypot) return std::hypot(a, b);
  return op == Op::Atan2 ? std::atan2(a, b) : kUnary.at(op)(a);
}

std::optional<int64_t> interpret(const kernel::Kernel& kernel, Batch& batch) {
  for (int64_t sample = 0; sample < batch.samples; ++sample) {
    try {
      Interpreter(kernel, batch, sample).run(kernel.body);
    } catch (const CheckFailed&) {
      return sample;
    }
  }
  return std::nullopt;
}

}  // namespace cfopt::testing

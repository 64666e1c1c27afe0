// What the instructions of PTX compute. The approximate ones are exact here.
#include <algorithm>
#include <bit>
#include <cmath>

#include "program.h"

namespace cfopt::testing::ptx {
namespace {

using Wide = unsigned __int128;

bool compare(const Instruction& in, uint64_t left, uint64_t right) {
  const Type type = in.types[0];
  const std::partial_ordering order =
      type.kind == 'f' ? type.real(left) <=> type.real(right) : type.integer(left) <=> type.integer(right);
  return in.has(order < 0 ? kLess : order == 0 ? kEqual : order > 0 ? kGreater : kUnordered);
}

uint64_t convert(const Instruction& in, uint64_t value) {
  if (in.types.size() != 2) in.refuse();
  const Type to = in.types[0], from = in.types[1];
  if (from.kind != 'f') return to.kind == 'f' ? to.ofReal(from.integer(value)) : to.integer(from.integer(value));
  const double real = in.has(kToInteger) ? std::nearbyint(from.real(value)) : from.real(value);
  if (to.kind == 'f') return to.ofReal(in.has(kSaturates) ? std::fmin(std::fmax(real, 0), 1) : real);
  if (std::isnan(real)) return from.bits == 64 || to.bits == 64 ? uint64_t{1} << (to.bits - 1) : 0;
  const __int128 end = __int128{1} << (to.bits - (to.kind == 's' ? 1 : 0)), lowest = to.kind == 's' ? -end : 0;
  return real >= static_cast<double>(end)      ? end - 1
         : real <= static_cast<double>(lowest) ? lowest
                                               : static_cast<__int128>(real);
}

double extreme(const Instruction& in, double a, double b, bool isLeast) {
  if (std::isnan(a) || std::isnan(b)) return in.has(kKeepsNan) ? NAN : std::isnan(a) ? b : a;
  return (a < b || (a == b && std::signbit(a))) == isLeast ? a : b;
}

double computeReal(const Instruction& in, Opcode opcode, double a, double b, double c) {
  // clang-format off
  switch (opcode) {
    case Opcode::Add: return a + b;
    case Opcode::Sub: return a - b;
    case Opcode::Mul: return a * b;
    case Opcode::Div: return a / b;
    case Opcode::Fma: return in.types[0].bits == 32 ? std::fmaf(a, b, c) : std::fma(a, b, c);
    case Opcode::Neg: return -a;
    case Opcode::Abs: return std::fabs(a);
    case Opcode::Min: return extreme(in, a, b, true);
    case Opcode::Max: return extreme(in, a, b, false);
    case Opcode::Copysign: return std::copysign(b, a);
    case Opcode::Rcp: return 1 / a;
    case Opcode::Sqrt: return std::sqrt(a);
    case Opcode::Rsqrt: return 1 / std::sqrt(a);
    case Opcode::Ex2: return std::exp2(a);
    case Opcode::Lg2: return std::log2(a);
    case Opcode::Sin: return std::sin(a);
    case Opcode::Cos: return std::cos(a);
    case Opcode::Tanh: return std::tanh(a);
    default: in.refuse();
  }
  // clang-format on
}

uint64_t addWithCarry(const Instruction& in, uint64_t x, uint64_t y, bool subtracts, bool& carry) {
  const Type type{'u', in.has(kWide) ? 64 : in.types[0].bits};
  const __int128 term = type.integer(y) + (in.has(kTakesCarry) && carry ? 1 : 0);
  const __int128 total = type.integer(x) + (subtracts ? -term : term);
  if (in.has(kSetsCarry)) carry = total >> type.bits != 0;
  return total;
}

uint64_t permuteBytes(uint64_t bytes, uint64_t choices) {
  uint64_t result = 0;
  for (int i = 0; i < 4; ++i, choices >>= 4) {
    const auto byte = static_cast<int8_t>(bytes >> (choices & 7) * 8);
    result |= uint64_t{static_cast<uint8_t>((choices & 8) != 0 ? byte >> 7 : byte)} << i * 8;
  }
  return result;
}

uint64_t computeInteger(const Instruction& in, Opcode opcode, const uint64_t* operands, bool& carry) {
  const Type type = in.types[0];
  const __int128 a = type.integer(operands[0]), b = type.integer(operands[1]);
  const uint64_t c = operands[2], pair = operands[1] << 32 | static_cast<uint32_t>(operands[0]);
  const int shift = std::min<uint32_t>(operands[1], type.bits);
  const int funnel = in.has(kWraps) ? c & 31 : std::min<uint32_t>(c, 32);
  const auto product = [&] {
    return static_cast<uint64_t>(static_cast<Wide>(a) * b >> (in.has(kHigh) ? type.bits : 0));
  };
  // clang-format off
  switch (opcode) {
    case Opcode::Add: return addWithCarry(in, a, b, false, carry);
    case Opcode::Sub: return addWithCarry(in, a, b, true, carry);
    case Opcode::Mul: return product();
    case Opcode::Mad: return addWithCarry(in, product(), c, false, carry);
    case Opcode::Div: return b == 0 ? -1 : a / b;
    case Opcode::Rem: return b == 0 ? -1 : a % b;
    case Opcode::Neg: return -a;
    case Opcode::Abs: return a < 0 ? -a : a;
    case Opcode::Min: return std::min(a, b);
    case Opcode::Max: return std::max(a, b);
    case Opcode::And: return a & b;
    case Opcode::Or: return a | b;
    case Opcode::Xor: return a ^ b;
    case Opcode::Not: return ~a;
    case Opcode::Shl: return static_cast<Wide>(a) << shift;
    case Opcode::Shr: return a >> shift;
    case Opcode::Shf: return in.has(kLeft) ? pair << funnel >> 32 : pair >> funnel;
    case Opcode::Bfe: return Type{type.kind, static_cast<int>(c)}.integer(a >> shift);
    case Opcode::Bfi: return b ^ ((b ^ static_cast<Wide>(a) << c) & ((Wide{1} << operands[3]) - 1) << c);
    case Opcode::Prmt: return permuteBytes(pair, c);
    case Opcode::Popc: return std::popcount(static_cast<uint64_t>(a));
    case Opcode::Clz: return type.bits - std::bit_width(static_cast<uint64_t>(a));
    default: in.refuse();
  }
  // clang-format on
}

}  // namespace

__int128 Type::integer(uint64_t value) const {
  value <<= 64 - bits;
  return kind == 's' ? __int128{static_cast<int64_t>(value) >> (64 - bits)} : __int128{value >> (64 - bits)};
}

double Type::real(uint64_t value) const {
  if (bits == 16) return static_cast<double>(std::bit_cast<_Float16>(static_cast<uint16_t>(value)));
  return bits == 32 ? std::bit_cast<float>(static_cast<uint32_t>(value)) : std::bit_cast<double>(value);
}

uint64_t Type::ofReal(long double value) const {
  if (bits == 16) return std::bit_cast<uint16_t>(static_cast<_Float16>(value));
  if (bits == 32) return std::bit_cast<uint32_t>(static_cast<float>(value));
  return std::bit_cast<uint64_t>(static_cast<double>(value));
}

uint64_t compute(const Instruction& in, Opcode opcode, const uint64_t* operands, bool& carry) {
  if (opcode == Opcode::Unknown || in.types.empty()) in.refuse();
  const Type type = in.types[0];
  if (opcode == Opcode::Mov || opcode == Opcode::Cvta) return operands[0];
  if (opcode == Opcode::Selp) return operands[(operands[2] & 1) != 0 ? 0 : 1];
  if (opcode == Opcode::Setp) return compare(in, operands[0], operands[1]) ? 1 : 0;
  if (opcode == Opcode::Cvt) return convert(in, operands[0]);
  if (type.kind != 'f') return computeInteger(in, opcode, operands, carry);
  return type.ofReal(computeReal(in, opcode, type.real(operands[0]), type.real(operands[1]), type.real(operands[2])));
}

}  // namespace cfopt::testing::ptx

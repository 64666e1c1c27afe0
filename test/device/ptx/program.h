// The PTX that LLVM writes, decoded. What is not known here is refused.
#pragma once

#include <cfenv>
#include <cstdint>
#include <string>
#include <vector>

namespace cfopt::testing::ptx {

/// Of an operand. Registers hold its bits.
struct Type {
  char kind = 'b';  // As in the name: b, s, u, f, or p for pred.
  int bits = 64;

  __int128 integer(uint64_t value) const;
  double real(uint64_t value) const;
  uint64_t ofReal(long double value) const;
};

// clang-format off
enum class Opcode : uint8_t {
  Unknown, Ret, Exit, Bra, Call, Bar, Ld, St, Atom, Mov, Cvta, Selp, Setp, Cvt,
  Add, Sub, Mul, Mad, Fma, Div, Rem, Neg, Abs, Min, Max, And, Or, Xor, Not, Shl, Shr, Shf, Bfe, Bfi, Prmt, Popc, Clz,
  Copysign, Rcp, Sqrt, Rsqrt, Ex2, Lg2, Sin, Cos, Tanh,
};

enum Modifier : uint32_t {
  kHigh = 1 << 0, kWide = 1 << 1, kSetsCarry = 1 << 2, kTakesCarry = 1 << 3, kSaturates = 1 << 4, kToInteger = 1 << 5,
  kWarp = 1 << 6, kVolatile = 1 << 7, kReadOnly = 1 << 8, kLeft = 1 << 9, kWraps = 1 << 10, kKeepsNan = 1 << 11,
  // The orders for which a comparison holds.
  kLess = 1 << 12, kEqual = 1 << 13, kGreater = 1 << 14, kUnordered = 1 << 15,
};
// clang-format on

struct Instruction {
  std::string text;
  Opcode opcode = Opcode::Unknown, atomic = Opcode::Unknown;
  uint32_t modifiers = 0;
  std::vector<Type> types;
  int guard = -1;
  bool runsIf = true;
  std::vector<int> operands;  // Slots. A vector gives one for each element, and an address a base and an offset.
  bool startsWithVector = false;
  int rounding = FE_TONEAREST;

  bool has(uint32_t modifier) const { return (modifiers & modifier) != 0; }
  [[noreturn]] void refuse() const;
};

struct Variable {
  uint64_t address = 0;
  size_t bytes = 0;
};

struct Function {
  size_t start = 0;
  std::vector<Variable> variables;  // Its result, if it has one, and then its parameters.
  bool hasResult = false;
};

/// Made-up addresses, of what is fixed for a launch, of shared memory and of a thread's own.
inline constexpr uint64_t kFixed = 1 << 28, kShared = 2 << 28, kLocal = 3 << 28, kGlobal = 4 << 28;

/// A module with one entry. Each register, number, label and variable has a slot, which holds its value or address.
struct Program {
  /// Throws std::runtime_error.
  explicit Program(const std::string& text);

  enum Special : uint8_t { kThread, kThreads, kBlock, kBlocks };  // The first slots.

  std::string name;
  Function entry;
  std::vector<Function> functions;  // The slot of each one's name holds its place here.
  std::vector<Instruction> code;
  std::vector<uint64_t> slots;
  std::vector<char> fixed;  // Parameters and constants.
  size_t parameterBytes = 0, sharedBytes = 0, localBytes = 0;
  unsigned mostThreads = 1024;
};

/// An instruction that touches nothing but slots and the carry flag. `operands` has the values of all but its first.
uint64_t compute(const Instruction& in, Opcode opcode, const uint64_t* operands, bool& carry);

}  // namespace cfopt::testing::ptx

// The kernel IR: a typed, structured program for ONE sample. It knows neither TorchScript nor LLVM.
//
// Scalars are in SSA form and tensors are buffers. No instruction traps, whatever its operands, so a back end may
// run any of them on lanes that are dead; only Load, Store and Check obey the control flow around them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace cfopt::kernel {

enum class Type : uint8_t { Bool, I32, I64, F32, F64 };

/// How a buffer holds its elements. Load widens U8, I8 and I16 to I32, and F16 and BF16 to F32; Store narrows.
enum class Storage : uint8_t { Bool, U8, I8, I16, I32, I64, F16, BF16, F32, F64 };

// clang-format off
enum class Op : uint8_t {
  Constant,  // `immediate` holds the integer, or the bits of the number as a double.
  // Operands and result have one type. Integers wrap. Min and Max propagate NaN.
  Add, Sub, Mul, Neg, Abs, Min, Max,
  // Integers: C's truncating division, with an unspecified result for a divisor of 0. Floats: IEEE and fmod.
  Div, Rem,
  // Bool and integers. Shr is arithmetic. A shift count out of range gives an unspecified result.
  And, Or, Xor, Not, Shl, Shr,
  // Give Bool. With a NaN, only Ne is true.
  Eq, Ne, Lt, Le,
  Select,   // (condition, if true, if false)
  Cast,     // As static_cast on x86-64: a float out of range gives the lowest integer.
  Bitcast,  // Between I32 and F32, or I64 and F64.
  Narrow,   // The value that a Store to, and a Load from, the Storage in `immediate` would give.
  // Floats, exactly rounded.
  Fma, Sqrt, Floor, Ceil, Trunc, RoundEven, CopySign,
  // Floats, within a few units in the last place.
  Exp, Exp2, Expm1, Log, Log2, Log10, Log1p, Pow, Hypot,
  Sin, Cos, Tan, Asin, Acos, Atan, Atan2, Sinh, Cosh, Tanh, Asinh, Acosh, Atanh, Erf, Erfc, Lgamma,
  // `immediate` is the buffer. The offset counts elements from the start of this sample's part, as I32 or I64.
  // It is in range unless the sample has failed a Check, and the front end clamps it for that case.
  Load,   // (offset)
  Store,  // (offset, value)
  // (condition). If it is false the sample fails: the launch reports the lowest such sample, whose outputs are
  // unspecified. A failed sample may run on, but never stores to an InOut buffer and never hangs the launch.
  Check,
  // (number: I64). The highest operand among the samples that run it together, which a back end is free to choose. So
  // they can count down in step, each joining in at its own number.
  Highest,
  // (condition). Two blocks without parameters, which yield the results.
  If,
  // (trips: I64, condition, carried...). One block, with the parameters (index: I64, carried...), which yields
  // (condition, carried...). Runs while index < trips and the condition holds. The results are the carried values.
  Loop,
};
// clang-format on

/// An index into Kernel::types.
using Value = int32_t;

struct Block;

struct Instruction {
  Op op;
  std::vector<Value> operands;
  std::vector<Value> results;
  int64_t immediate = 0;
  std::vector<Block> blocks;
  int line = 0;  // In the user's source, for explanations; 0 if unknown.
};

struct Block {
  std::vector<Value> parameters;
  std::vector<Instruction> instructions;
  std::vector<Value> yields;
};

struct Buffer {
  enum class Role : uint8_t {
    Shared,   // Read only, and the same memory for every sample.
    Input,    // Read only, a part per sample.
    Output,   // Written only, a part per sample, after the last Check; but see shareBuffers.
    InOut,    // An Input that is also stored to, after the last Check.
    Sum,      // Floats that a Store adds to, for all samples. A launch may have copies, which its caller adds up.
    Private,  // The sample's own scratch array, with no initial value. Its Storage is that of a Type.
  };

  Role role;
  Storage storage;
  int64_t size;  // Elements for one sample.
  /// Elements from one sample's part, or one copy of a Sum, to the next. Without it, the launch gives the stride.
  std::optional<int64_t> sampleStride;
  std::string name;
  /// It is Shared and has one element, whose bits the launch also gives in place of the stride. A GPU takes those.
  bool isParameter = false;
};

/// A launch passes one pointer and one sample stride for each buffer that is not Private, in order.
struct Kernel {
  std::vector<Buffer> buffers;
  std::vector<Type> types;
  Block body;
};

inline constexpr int64_t kUnboundedTrips = INT64_MAX;
/// As the `immediate` of an Add, Min or Max that a loop carries on: the trips may join their terms in any order.
inline constexpr int64_t kInAnyOrder = 1;

inline bool isFloat(Type type) {
  return type == Type::F32 || type == Type::F64;
}

inline bool isInteger(Type type) {
  return type == Type::I32 || type == Type::I64;
}

/// Whether the result depends on the operands alone.
inline bool isPure(Op op) {
  return op < Op::Load;
}

/// Whether the result is only promised within a few units in the last place.
inline bool isApproximate(Op op) {
  return op >= Op::Exp && op <= Op::Lgamma;
}

inline bool isComparison(Op op) {
  return op >= Op::Eq && op <= Op::Le;
}

/// The type that a Load gives and a Store takes.
Type loadedType(Storage storage);
Storage storageOf(Type type);
int bytesOf(Storage storage);
/// The buffers that a launch passes.
std::vector<Buffer> callersBuffers(const Kernel& kernel);
/// The number of operands of a pure operation.
int arityOf(Op op);

std::string_view nameOf(Type type);
std::string_view nameOf(Storage storage);
std::string_view nameOf(Op op);
std::string_view nameOf(Buffer::Role role);

/// Calls `visit` on every instruction below `block`, each before those inside it.
template <class AnyBlock, class Visit>
void forEachInstruction(AnyBlock& block, const Visit& visit) {
  for (auto& instruction : block.instructions) {
    visit(instruction);
    for (auto& inner : instruction.blocks) forEachInstruction(inner, visit);
  }
}

}  // namespace cfopt::kernel

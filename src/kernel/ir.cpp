#include "kernel/ir.h"

#include <algorithm>
#include <array>

namespace cfopt::kernel {

Type loadedType(Storage storage) {
  constexpr std::array kTypes{Type::Bool, Type::I32, Type::I32, Type::I32, Type::I32,
                              Type::I64,  Type::F32, Type::F32, Type::F32, Type::F64};
  return kTypes.at(static_cast<size_t>(storage));
}

Storage storageOf(Type type) {
  constexpr std::array kStorages{Storage::Bool, Storage::I32, Storage::I64, Storage::F32, Storage::F64};
  return kStorages.at(static_cast<size_t>(type));
}

int bytesOf(Storage storage) {
  constexpr std::array kBytes{1, 1, 1, 2, 4, 8, 2, 2, 4, 8};
  return kBytes.at(static_cast<size_t>(storage));
}

std::vector<Buffer> callersBuffers(const Kernel& kernel) {
  std::vector<Buffer> buffers = kernel.buffers;
  std::erase_if(buffers, [](const Buffer& buffer) { return buffer.role == Buffer::Role::Private; });
  return buffers;
}

int arityOf(Op op) {
  using enum Op;
  constexpr std::array kBinary{Add, Sub, Mul, Min, Max, Div, Rem, And, Or, Xor, Shl, Shr, CopySign, Pow, Hypot, Atan2};
  if (op == Constant) return 0;
  if (op == Select || op == Fma) return 3;
  return isComparison(op) || std::ranges::count(kBinary, op) > 0 ? 2 : 1;
}

std::string_view nameOf(Type type) {
  return nameOf(storageOf(type));
}

std::string_view nameOf(Storage storage) {
  constexpr std::array kNames{"bool", "u8", "i8", "i16", "i32", "i64", "f16", "bf16", "f32", "f64"};
  return kNames.at(static_cast<size_t>(storage));
}

std::string_view nameOf(Op op) {
  constexpr std::array kNames{
      "constant", "add",    "sub",   "mul",   "neg",     "abs",  "min",   "max",       "div",      "rem",    "and",
      "or",       "xor",    "not",   "shl",   "shr",     "eq",   "ne",    "lt",        "le",       "select", "cast",
      "bitcast",  "narrow", "fma",   "sqrt",  "floor",   "ceil", "trunc", "roundeven", "copysign", "exp",    "exp2",
      "expm1",    "log",    "log2",  "log10", "log1p",   "pow",  "hypot", "sin",       "cos",      "tan",    "asin",
      "acos",     "atan",   "atan2", "sinh",  "cosh",    "tanh", "asinh", "acosh",     "atanh",    "erf",    "erfc",
      "lgamma",   "load",   "store", "check", "highest", "if",   "loop"};
  static_assert(kNames.size() == static_cast<size_t>(Op::Loop) + 1);
  return kNames.at(static_cast<size_t>(op));
}

std::string_view nameOf(Buffer::Role role) {
  constexpr std::array kNames{"shared", "input", "output", "inout", "sum", "private"};
  return kNames.at(static_cast<size_t>(role));
}

}  // namespace cfopt::kernel

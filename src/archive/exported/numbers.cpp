#include "archive/exported/numbers.h"

#include <torch/csrc/jit/ir/constants.h>

#include "cfopt/error.h"

namespace cfopt::exported {
namespace {

bool isFloat(const Value* value) {
  return value->type()->kind() == c10::TypeKind::FloatType;
}

Value* computeQuotient(const Emitter& emit, const std::string& function, Value* a, Value* b) {
  const auto divisor = torch::jit::toIValue(b);
  if (!divisor || divisor->toScalar().equal(0)) {
    require(emit, emit.op(aten::ne, {b, 0}), "division by zero", "ZeroDivisionError");
  }
  if (function == "truediv") return emit.op(aten::div, {a, b});
  if (!isFloat(a)) return emit.op(function == "mod" ? aten::remainder : aten::floordiv, {a, b});
  // From the exact remainder, as Python does: 1 // 0.1 is 9, though 1 / 0.1 is 10.
  Value* rest = emit.op(aten::fmod, {a, b});
  Value* isPast = emit.op(aten::lt, {emit.op(aten::mul, {rest, emit.op(aten::copysign, {1.0, b})}), 0.0});
  if (function == "mod") {
    return emit.op(aten::copysign, {emit.choose(isPast, emit.op(aten::add, {rest, b}), rest, a->type()), b});
  }
  Value* truncated = emit.op(aten::round, {emit.op(aten::div, {emit.op(aten::sub, {a, rest}), b})});
  return emit.op(aten::sub, {truncated, emit.op(aten::Float, {isPast})});
}

Value* computePower(const Emitter& emit, Value* base, Value* exponent) {
  Value* power = emit.op(aten::pow, {base, exponent});
  if (isFloat(base)) {
    const auto isFinite = [&](Value* number) { return emit.op(aten::isfinite, {number}); };
    Value* hadNoLimit = emit.op(aten::__not__, {emit.op(aten::__and__, {isFinite(base), isFinite(exponent)})});
    require(emit, emit.op(aten::__or__, {isFinite(power), hadNoLimit}), "a power is complex, or out of range",
            "OverflowError");
    return power;
  }
  Value* isExact = emit.op(aten::lt, {emit.op(prim::abs, {power}), int64_t{1} << 53});
  require(emit, emit.op(aten::__and__, {isExact, emit.op(aten::ge, {exponent, 0})}),
          "a power of integers is a fraction, or is 2**53 or more", "OverflowError");
  return emit.op(aten::Int, {power});
}

Value* computeOfOne(const Emitter& emit, const std::string& function, Value* x) {
  if (function == "pos") return x;
  if (function == "neg") return emit.op(aten::neg, {x});
  if (function == "abs") return emit.op(prim::abs, {x});
  if (function == "float") return asNumberType(emit, x, c10::FloatType::get());
  if (function == "sqrt") {
    require(emit, emit.op(aten::__not__, {emit.op(aten::lt, {x, 0})}), "math domain error", "ValueError");
    return emit.op(aten::sqrt, {x});
  }
  const bool truncates = function == "trunc" || function == "int";
  if (!truncates && function != "floor" && function != "ceil") return nullptr;
  if (!isFloat(x)) return x;
  require(emit, emit.op(aten::lt, {emit.op(prim::abs, {x}), 0x1p63}), "cannot convert this float to a 64-bit integer",
          "OverflowError");
  return emit.op(truncates ? aten::Int : Symbol::aten(function), {x});
}

Value* computeOfTwo(const Emitter& emit, const std::string& function, Value* a, Value* b) {
  static const std::set<std::string> kSameInTorchScript = {"add", "sub", "mul", "eq", "ne", "lt", "le", "gt", "ge"};
  if (kSameInTorchScript.contains(function)) return emit.op(Symbol::aten(function), {a, b});
  if (function == "truediv" || function == "floordiv" || function == "mod")
    return computeQuotient(emit, function, a, b);
  if (function == "pow") return computePower(emit, a, b);
  // Where they are unordered, Python keeps the first operand and TorchScript the second.
  if (function == "min" || function == "max") return emit.op(Symbol::prim(function), {b, a});
  if (function != "lshift" && function != "rshift") return nullptr;
  require(emit, emit.op(aten::ge, {b, 0}), "negative shift count", "ValueError");
  Value* count = emit.op(prim::min, {b, 63});
  if (function == "rshift") return emit.op(aten::__rshift__, {a, count});
  Value* shifted = emit.op(aten::__lshift__, {a, count});
  require(emit, emit.op(aten::eq, {emit.op(aten::__rshift__, {shifted, count}), a}), "a shift needs more than 64 bits",
          "OverflowError");
  return shifted;
}

Value* computeIfKnown(const Emitter& emit, const std::string& function, std::vector<Value*> x) {
  if (function == "not" && x.size() == 1) return emit.op(aten::__not__, {x[0]});
  if (function == "ite" && x.size() == 3 && *x[1]->type() == *x[2]->type()) {
    return emit.choose(asNumberType(emit, x[0], c10::BoolType::get()), x[1], x[2], x[1]->type());
  }
  if ((function == "and_" || function == "or_") && x.size() == 2) {
    return emit.op(function == "or_" ? aten::__or__ : aten::__and__, {x[0], x[1]});
  }
  const TypePtr common = std::ranges::any_of(x, isFloat) ? TypePtr(c10::FloatType::get()) : c10::IntType::get();
  for (Value*& operand : x) operand = asNumberType(emit, operand, common);
  if (x.size() == 1) return computeOfOne(emit, function, x[0]);
  return x.size() == 2 ? computeOfTwo(emit, function, x[0], x[1]) : nullptr;
}

}  // namespace

void require(const Emitter& emit, Value* holds, const std::string& message, const std::string& kind) {
  Node* branch = emit.branch(holds);
  const Emitter failing = Emitter::atEnd(branch->blocks()[1], branch);
  failing.insert(
      emit.graph().create(prim::RaiseException, {failing.constant(message), failing.constant("builtins." + kind)}, 0));
}

Value* literal(const Emitter& emit, const IValue& value) {
  const double number = value.isDouble() ? value.toDouble() : 0;
  const bool printsAsInt = std::abs(number) >= 1e10 && std::abs(number) < 1e17 && number == std::trunc(number);
  return printsAsInt ? emit.op(aten::Float, {static_cast<int64_t>(number)}) : emit.constant(value);
}

Value* asNumberType(const Emitter& emit, Value* value, const TypePtr& type) {
  using enum c10::TypeKind;
  const c10::TypeKind kind = type->kind();
  if (!isPythonNumber(value) || value->type()->kind() == kind) return value;
  if (kind != IntType && kind != FloatType && kind != BoolType) return value;
  if (const auto known = torch::jit::toIValue(value); known && kind == FloatType) {
    return literal(emit, known->toScalar().toDouble());
  }
  return emit.op(kind == IntType ? aten::Int : kind == FloatType ? aten::Float : aten::Bool, {value});
}

Value* compute(const Emitter& emit, const std::string& function, std::vector<Value*> operands) {
  Value* result =
      std::ranges::all_of(operands, isPythonNumber) ? computeIfKnown(emit, function, std::move(operands)) : nullptr;
  if (result != nullptr) return result;
  throw Error("it calls the Python function `" + function + "`, which cf-opt does not read; compute that with tensors");
}

}  // namespace cfopt::exported

// The arithmetic and the messages are those of the TorchScript interpreter, which is not always as Python has them.
#include "operators/numbers.h"

#include <regex>

#include "operators/operators.h"

namespace cfopt {
namespace {

using Names = std::set<std::string_view>;

// Operators whose tensor form means the same, as it is or on float64. For the rest, `number_NAME` is the rule.
const Names kSameOnTensors = {"add",     "sub",     "mul",   "neg",   "abs",     "eq",      "ne",
                              "lt",      "le",      "gt",    "ge",    "gcd",     "__and__", "__or__",
                              "__xor__", "__not__", "isnan", "isinf", "isfinite"};
const Names kSameOnDoubles = {"div",    "sqrt", "exp",   "expm1",    "log1p", "log10",   "sin",
                              "cos",    "tan",  "asin",  "acos",     "atan",  "atan2",   "sinh",
                              "cosh",   "tanh", "asinh", "acosh",    "atanh", "erf",     "erfc",
                              "lgamma", "fabs", "fmod",  "copysign", "round", "degrees", "radians"};
const std::map<std::string_view, std::string_view> kRenamed = {
    {"__not__", "logical_not"}, {"fabs", "abs"}, {"degrees", "rad2deg"}, {"radians", "deg2rad"}};

}  // namespace

const char* const kNumberScripts = R"script(
def is_floating(x: Tensor) -> bool:
    return x.dtype in [FLOAT, DOUBLE, HALF, BFLOAT16, FLOAT8_E5M2, FLOAT8_E4M3FN]

def fits_int64(x: Tensor) -> Tensor:
    if not is_floating(x):
        return x == x
    return (x >= -9.223372036854775808e18) & (x < 9.223372036854775808e18)

def is_whole(a: Tensor, b: Tensor) -> bool:
    return not (is_floating(a) or is_floating(b))

def usable_divisor(a: Tensor, b: Tensor) -> Tensor:
    return b != 0 if is_whole(a, b) else torch.ones_like(b, dtype=BOOL)

def floored(a: Tensor, b: Tensor) -> Tensor:
    return torch.floor_divide(a, b + (b == 0)) if is_whole(a, b) else torch.floor(a / b)

def modulo(a: Tensor, b: Tensor) -> Tensor:
    return torch.remainder(a, b + (b == 0)) if is_whole(a, b) else torch.fmod(b + torch.fmod(a, b), b)

def number_floordiv(a: Tensor, b: Tensor) -> Tensor:
    cf.check(usable_divisor(a, b), "division by 0", [])
    return floored(a, b)

def number_remainder(a: Tensor, b: Tensor) -> Tensor:
    cf.check(usable_divisor(a, b), "division by 0", [])
    return modulo(a, b)

def number___round_to_zero_floordiv(a: Tensor, b: Tensor) -> Tensor:
    return torch.div(a, b, rounding_mode="trunc")

def number_pow(a: Tensor, b: Tensor) -> Tensor:
    cf.check((a != 0) | ~(b < 0), "0.0 cannot be raised to a negative power", [])
    return torch.pow(a.to(DOUBLE), b.to(DOUBLE))

def rounded(a: Tensor, up: bool) -> Tensor:
    if not is_floating(a):
        return a.clone()
    return a.ceil() if up else a.floor()

def number_floor(a: Tensor) -> Tensor:
    cf.check(fits_int64(a), "Cannot convert float {} to integer", [a])
    return rounded(a, False).to(INT64, False, True)

def number_ceil(a: Tensor) -> Tensor:
    cf.check(fits_int64(a), "Cannot convert float {} to integer", [a])
    return rounded(a, True).to(INT64, False, True)

def number_log(a: Tensor, base: Optional[Tensor] = None) -> Tensor:
    return a.to(DOUBLE).log() if base is None else a.to(DOUBLE).log() / base.to(DOUBLE).log()

def number_min(a: Tensor, b: Tensor) -> Tensor:
    return torch.where(a < b, a, b)

def number_max(a: Tensor, b: Tensor) -> Tensor:
    return torch.where(a > b, a, b)

def number_Bool(a: Tensor) -> Tensor:
    return a != 0

def number_Int(a: Tensor) -> Tensor:
    return a.to(INT64, False, True)

def number_Float(a: Tensor) -> Tensor:
    return a.to(DOUBLE, False, True)

def number___lshift__(a: Tensor, b: Tensor) -> Tensor:
    return a << (b & 63)

def number___rshift__(a: Tensor, b: Tensor) -> Tensor:
    return a >> (b & 63)

def number___range_length(start: Tensor, stop: Tensor, step: Tensor) -> Tensor:
    cf.check(step != 0, "range() arg 3 must not be zero", [])
    return (-floored(start - stop, step)).clamp_min(0)

def number___derive_index(index: Tensor, start: Tensor, step: Tensor) -> Tensor:
    return start + index * step

def number_divmod(a: Tensor, b: Tensor) -> Tuple[Tensor, Tensor]:
    if is_floating(a) != is_floating(b):
        prim.RaiseException("TorchScript loses precision on an int and a float; make both floats")
    cf.check(b != 0, "ZeroDivisionError: integer division or modulo by zero", [])
    rest = torch.remainder(a, b)
    return floored(a, b) if is_whole(a, b) else (a - rest) / b, rest
)script";

std::optional<NumberRule> numberRuleOf(std::string_view name) {
  if (kSameOnTensors.contains(name) || kSameOnDoubles.contains(name)) {
    const std::string renamed(kRenamed.contains(name) ? kRenamed.at(name) : name);
    return NumberRule{Symbol::aten(renamed), kSameOnDoubles.contains(name)};
  }
  torch::jit::Function* function = findOperatorScript(c10::str("number_", name));
  return function != nullptr ? std::optional(NumberRule{Symbol(), false, function}) : std::nullopt;
}

std::set<std::string> numberOperators() {
  std::set<std::string> names(kSameOnTensors.begin(), kSameOnTensors.end());
  for (const std::string_view name : kSameOnDoubles) names.emplace(name);
  const std::string_view text = kNumberScripts;
  const std::regex rule(R"(def number_(\w+))");
  for (std::cregex_iterator match(text.begin(), text.end(), rule), end; match != end; ++match)
    names.insert((*match)[1]);
  return names;
}

bool isArithmetic(const Node* node) {
  return !node->outputs().empty() && std::ranges::all_of(node->outputs(), isPythonNumber) &&
         std::ranges::all_of(node->inputs(), isPythonNumber);
}

}  // namespace cfopt

// Helpers that raise, for one sample or for any sample of a vmap batch.
#include "passes/helpers/helpers.h"

namespace cfopt {

const char* const kErrorHelpers = R"script(
# False, but not to the executor's constant folding, which a tracer must not meet: see prepare_for_saving.cpp.
def unfoldable_false() -> bool:
    return torch.is_grad_enabled() & False

# Guards the original that a lowered function keeps. Only inline-calls takes it to be true. The name is stored format.
def wants_original() -> bool:
    return False

def never() -> Tensor:
    return torch.zeros([], dtype=BOOL, pin_memory=unfoldable_false())

# A `raise` gives torch.jit.Error, so a failing operator raises the RuntimeError; its result keeps it from being deleted.
def fail(message: str) -> None:
    prim.RaiseException(str(torch._functional_assert_async(never(), message, never())), "builtins.RuntimeError")

# A use of `x` that the executor cannot remove.
def keep(x: Tensor) -> None:
    if unfoldable_false():
        fail(str(x.dim()))

# A statement that the executor cannot remove.
def keep_order() -> None:
    if unfoldable_false():
        fail("")

def any_lane(mask: Tensor) -> bool:
    return bool(torch._is_any_true(mask))

# Narrows `lanes` bit by bit to those that share one value, which is the only way to read a batched tensor.
def pick_int(value: Tensor, lanes: Tensor) -> Tuple[int, Tensor]:
    picked = 0
    for bit in range(64):
        ones = lanes & (((value >> bit) & 1) == 1)
        if any_lane(ones):
            lanes = ones
            picked = picked | (1 << bit)
    return picked, lanes

def pick_text(value: Tensor, lanes: Tensor) -> Tuple[str, Tensor]:
    if not is_floating(value):
        whole, lanes = pick_int(value.to(INT64), lanes)
        return (str(whole != 0) if value.dtype == BOOL else str(whole)), lanes
    for text, special in [("nan", value.isnan()), ("inf", value.isposinf()), ("-inf", value.isneginf())]:
        if any_lane(lanes & special):
            return text, lanes & special
    fraction, power = torch.frexp(value)
    digits, lanes = pick_int((fraction * 9007199254740992).to(INT64), lanes)
    exponent, lanes = pick_int(power.to(INT64), lanes)
    return str(torch.ldexp(float(digits), exponent - 53)), lanes

def check(ok: Tensor, message: str, values: List[Tensor], kind: str) -> None:
    lanes = ~ok
    if any_lane(lanes):
        for value in values:
            text, lanes = pick_text(value, lanes)
            message = message.replace("{}", text, 1)
        if kind == "":
            fail(message)
        prim.RaiseException(message, kind)
)script";

}  // namespace cfopt

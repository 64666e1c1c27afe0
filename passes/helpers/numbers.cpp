// Helpers that read Python numbers from tensors, and hand them to tensor operators, once they have become 0-d tensors
// of bool, int64 or float64. Their messages are those of the TorchScript interpreter.
#include "passes/helpers/helpers.h"

namespace cfopt {

const char* const kNumberHelpers = R"script(
def only_element(x: Tensor) -> Tensor:
    element = (x.dequantize() if x.is_quantized else x).detach().squeeze()
    if element.dim() != 0:
        fail("a Tensor with {} elements cannot be converted to Scalar".format(count(x)))
    return element

def read_bool(x: Tensor) -> Tensor:
    element = (x.dequantize() if x.is_quantized else x).squeeze()
    if element.dim() != 0:
        fail("Boolean value of Tensor with {} is ambiguous".format("no values" if 0 in x.size() else "more than one value"))
    return element.to(BOOL, False, True)

def read_float(x: Tensor) -> Tensor:
    return only_element(x).to(DOUBLE, False, True)

def read_number(x: Tensor) -> Tensor:
    if x.is_complex():
        fail("a lowered model cannot read a complex Python number from a tensor; keep it in the tensor")
    x = only_element(x)
    return x.to(DOUBLE if is_floating(x) else BOOL if x.dtype == BOOL else INT64, False, True)

def read_int(x: Tensor) -> Tensor:
    value = read_number(x)
    cf.check(fits_int64(value), "value cannot be converted to type int64_t without overflow", [])
    return value.to(INT64, False, True)

def read_implicit(x: Tensor, as_int: bool) -> Tensor:
    if x.requires_grad:
        fail("Cannot input a tensor that requires grad as a scalar argument")
    if x.dim() != 0:
        fail("Cannot input a tensor of dimension other than 0 as a scalar argument")
    if as_int and is_floating(x):
        fail("Cannot input a tensor of type {} as an integral argument".format("Double" if x.dtype == DOUBLE else "Float"))
    return x.to(INT64, False, True) if as_int else read_number(x)

def read_equal(a: Tensor, b: Tensor) -> Tensor:
    return (a == b).all() if a.size() == b.size() else never()

def read_allclose(a: Tensor, b: Tensor, rtol: float, atol: float, equal_nan: bool) -> Tensor:
    if a.dtype != b.dtype:
        fail(str(torch.isclose(a, b)))
    tolerance = atol + (rtol * b).abs()
    distance = (a - b).abs() if a.dtype != BOOL else (a != b).to(INT64)
    close = (a == b) | (distance.isfinite() & (distance <= tolerance))
    return (close | (a.isnan() & b.isnan()) if equal_nan else close).all()

# The dtype that a Python number has by itself.
def natural_dtype(number: Tensor) -> int:
    return torch.zeros([0]).dtype if is_floating(number) else number.dtype

# A Python number yields to the tensor's dtype, unless it is of a higher kind.
def weak(number: Tensor, partner: Optional[Tensor]) -> Tensor:
    if partner is None:
        return number.to(natural_dtype(number), False, True)
    if is_floating(number):
        dtype = torch.result_type(partner, 1.0)
    else:
        dtype = partner.dtype if number.dtype == BOOL else torch.result_type(partner, 1)
    return number.to(partner.device, dtype, False, True)

def weak_divisor(number: Tensor, partner: Tensor) -> Tensor:
    return weak(number.to(DOUBLE), partner)

# ATen scales a 16-bit float by a number in float32, rather than round the number first.
def scaled(x: Tensor, number: Tensor, divides: bool) -> Tensor:
    if x.dtype == HALF or x.dtype == BFLOAT16:
        wide = x.to(FLOAT)
        return (wide / weak(number, wide) if divides else wide * weak(number, wide)).to(x.dtype)
    return x / weak_divisor(number, x) if divides else x * weak(number, x)

def usable_exponent(x: Tensor, number: Tensor) -> Tensor:
    return number >= 0 if is_whole(x, number) and not x.is_complex() else ~never()

def weak_exponent(number: Tensor, partner: Tensor) -> Tensor:
    cf.check(usable_exponent(partner, number), "Integers to negative integer powers are not allowed.", [])
    return weak(number, partner)

def as_tensor(numbers: Tensor, dtype: Optional[int], device: Optional[Device]) -> Tensor:
    natural = numbers.to(natural_dtype(numbers))  # TorchScript rounds to this first, even for a wider dtype.
    return natural.to(device, natural.dtype if dtype is None else dtype, False, True)

def stack_or_empty(parts: List[Tensor], zero: Tensor) -> Tensor:
    return torch.stack(parts) if len(parts) > 0 else zero.new_zeros([0])

def fits(number: Tensor, dtype: int) -> Tuple[Tensor, str]:
    if dtype == FLOAT:
        return ~(number.isfinite() & (number.to(DOUBLE).abs() > 3.4028234663852886e38)), "float"
    for narrow, low, high, name in [(UINT8, -255, 255, "uint8_t"), (INT8, -128, 127, "int8_t"),
                                    (INT16, -32768, 32767, "int16_t"), (INT32, -2147483648, 2147483647, "int")]:
        if dtype == narrow:
            return (number >= low) & (number <= high), name
    return (fits_int64(number) if dtype == INT64 else ~never()), "int64_t"

# The number as an element of `like`. Unlike a cast, a fill refuses a value that does not fit.
def element_of(like: Tensor, number: Tensor) -> Tensor:
    ok, name = fits(number, like.dtype)
    cf.check(ok, "value cannot be converted to type " + name + " without overflow", [])
    return number.to(like.device, like.dtype, False, True)

def out_of_range(x: Tensor, dim: int) -> str:
    where = " out of range for tensor of size {} at dimension {}".format(x.size(), dim % x.dim())
    return "select(): index {}" + where

def row(x: Tensor, dim: int, index: Tensor) -> Tensor:
    cf.check((index >= -x.size(dim)) & (index < x.size(dim)), out_of_range(x, dim), [index])
    return x.movedim(dim, 0)[index]

# It does not take the rows themselves, whose gradient would then be cut by a copy of them all.
def as_row(value: Tensor, size: List[int], dtype: int, device: Device) -> Tensor:
    return value.to(device, dtype).expand(size[1:]).clone()

def store_row(x: Tensor, dim: int, index: Tensor, value: Tensor) -> None:
    cf.check((index >= -x.size(dim)) & (index < x.size(dim)), out_of_range(x, dim), [index])
    rows = x.movedim(dim, 0)
    indices: List[Optional[Tensor]] = [index]
    rows.index_put_(indices, as_row(value, rows.size(), rows.dtype, rows.device))
)script";

}  // namespace cfopt

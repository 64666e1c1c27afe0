// Helpers that stand for operators which vmap refuses in TorchScript, or which a tracer cannot see through.
#include "passes/helpers/helpers.h"
#include "support/symbols.h"

namespace cfopt {

void markIfForeseen(Node* node) {
  const Symbol kinds[] = {aten::index, aten::index_put_, aten::squeeze, Symbol::aten("_functional_assert_async")};
  if (std::ranges::count(kinds, node->kind()) > 0) node->i_(cf::foreseen, 1);
}

const char* const kOperatorHelpers = R"script(
def count(x: Tensor) -> int:
    elements = 1
    for size in x.size():
        elements *= size
    return elements

def is_contiguous(x: Tensor) -> bool:
    return x.contiguous() is x

def stride(x: Tensor, dim: int) -> int:
    return x.stride()[dim]

def promoted(operands: List[Tensor]) -> List[Tensor]:
    if all([x.dtype == operands[0].dtype for x in operands]):
        return operands
    sized, single = BOOL, BOOL
    for x in operands:
        if x.dim() > 0:
            sized = torch.promote_types(sized, x.dtype)
        else:
            single = torch.promote_types(single, x.dtype)
    dtype = torch.result_type(torch.empty([1], dtype=sized), torch.empty([], dtype=single))
    return [x.to(dtype) for x in operands]

# Each `batchable_NAME` takes the operator's first operands. A tuple replaces those, and a tensor the result.
def batchable_lerp(start: Tensor, end: Tensor, weight: Tensor) -> Tuple[Tensor, Tensor, Tensor]:
    if weight.dim() == 0 and start.dtype == end.dtype and is_floating(start):
        start, end, weight = promoted([start, end, weight])
    return start, end, weight

def batchable_linear(x: Tensor, weight: Tensor, bias: Optional[Tensor]) -> Tuple[Tensor, Tensor, Optional[Tensor]]:
    if bias is not None and x.dim() == 1 and bias.dim() != 1:
        bias = bias.squeeze(0) if bias.dim() == 2 else promoted([x, bias])[1] if bias.dim() == 0 else bias
    return x, weight, bias

def batchable_addr(x: Tensor) -> Tuple[Tensor]:
    return (torch.atleast_1d(x),)

def batchable_mse_loss(x: Tensor, target: Tensor) -> Tuple[Tensor, Tensor]:
    x, target = torch.broadcast_tensors(promoted([x, target]))
    return x, target

def batchable_smooth_l1_loss(x: Tensor, target: Tensor) -> Tuple[Tensor, Tensor]:
    return batchable_mse_loss(x, target)

def batchable_binary_cross_entropy_with_logits(x: Tensor, target: Tensor) -> Tuple[Tensor, Tensor]:
    return x.to(target.dtype) if is_floating(x) and is_floating(target) else x, target

def batchable_index_select(x: Tensor, dim: int, index: Tensor) -> Tuple[Tensor, int, Tensor]:
    return x, dim, torch.atleast_1d(index)

def batchable_index_fill(x: Tensor, dim: int, index: Tensor, value: Tensor) -> Tuple[Tensor]:
    return (batched_like(with_batch_of_list(never(), [index, value]), x),)

def batchable_roll(x: Tensor, shifts: List[int], dims: List[int]) -> Tensor:
    return x.clone() if x.dim() == 0 and len(dims) == 0 else torch.roll(x, shifts, dims)

def batchable_argmax(x: Tensor, dim: Optional[int], keepdim: bool) -> Tensor:
    return x.argmax().reshape([1] * x.dim()) if dim is None and keepdim else x.argmax(dim, keepdim)

def batchable_argmin(x: Tensor, dim: Optional[int], keepdim: bool) -> Tensor:
    return x.argmin().reshape([1] * x.dim()) if dim is None and keepdim else x.argmin(dim, keepdim)

def require_like(x: Tensor, sizes: List[int], dtype: int, message: str) -> None:
    if x.size() != sizes or x.dtype != dtype or x.layout != STRIDED:
        prim.RaiseException(message, "builtins.RuntimeError")

# Asking whether autocast is on crashes libtorch's autocast pass, so this tries a product.
def require_dtype_rules(near: Tensor, default: int, of_products: int, message: str) -> None:
    empty = torch.zeros([0, 0], dtype=FLOAT, device=near.device)
    if torch.result_type(never(), 1.0) != default or torch.mm(empty, empty).dtype != of_products:
        prim.RaiseException(message, "builtins.RuntimeError")

# The executor folds `a != a`, and in some builds of libtorch isnan gives an int.
def is_same_float(a: float, b: float) -> bool:
    return torch.copysign(1.0, a) == torch.copysign(1.0, b) if a == b else not (a <= 0 or a > 0 or b <= 0 or b > 0)

def is_mask(x: Tensor) -> bool:
    return x.dtype == BOOL or x.dtype == UINT8

def index_in_range(x: Tensor, index: Tensor) -> Tuple[Tensor, str]:
    if index.dim() != 0 or x.dim() == 0 or index.dtype not in [INT64, INT32]:
        return ~never(), ""
    return (index >= -x.size(0)) & (index < x.size(0)), "index {} is out of bounds for dimension 0 with size " + str(x.size(0))

def check_index(x: Tensor, index: Tensor) -> None:
    ok, message = index_in_range(x, index)
    cf.check(ok, message, [index])

def fills_by_mask(x: Tensor, index: Tensor, values: Tensor) -> bool:
    fits = index.size() == x.size()[:index.dim()] and values.dtype == x.dtype and count(values) == 1
    return index.dtype == BOOL and fits and values.dim() <= x.dim() - index.dim() + 1

def filled_by_mask(x: Tensor, mask: Tensor, values: Tensor) -> Tensor:
    return torch.where(mask.reshape(mask.size() + [1] * (x.dim() - mask.dim())), values.squeeze(), x)

def store_indexed(x: Tensor, index: Tensor, values: Tensor) -> None:
    indices: List[Optional[Tensor]] = [index]
    if fills_by_mask(x, index, values):
        x.copy_(filled_by_mask(x, index, values))
    else:
        x.index_put_(indices, values)

def one_hot(labels: Tensor, classes: int) -> Tensor:
    if labels.dtype != INT64:
        fail("one_hot is only applicable to index tensor of type LongTensor.")
    cf.check((labels >= 0).all(), "Class values must be non-negative.", [])
    cf.check((labels < classes).all(), "Class values must be smaller than num_classes.", [])
    return (labels.unsqueeze(-1) == torch.arange(classes, device=labels.device)).to(INT64, False, True)
)script";

}  // namespace cfopt

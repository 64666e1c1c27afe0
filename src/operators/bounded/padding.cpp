// What all rules for bounded tensors share: masks for the padding, broadcasting and stores.
#include "operators/bounded/rules.h"

namespace cfopt {

const char* const kPaddingScripts = R"script(
def any_varies(sizes: List[int]):
    found = False
    for size in sizes:
        found = found or cf.varies(size)
    return found

def product(sizes: List[int]):
    total = 1
    for size in sizes:
        total = size if cf.same(total, 1) else total * size
    return total

def replaced(sizes: List[int], dim: int, size: int):
    changed = sizes[:]
    changed[dim] = size
    return changed

def wrapped(dim: int, rank: int):
    if dim < -max(rank, 1) or dim >= max(rank, 1):
        prim.RaiseException("a dimension is out of range")
    return dim + rank if dim < 0 else dim

def bound_for(size: int):
    bound = max(cf.most(size), 0)
    cf.require(size >= 0, "a size is negative")
    require_within(size, bound)
    return bound

def require_within(size: int, bound: int):
    cf.assume(size <= bound, "a size exceeds the bound that was inferred for it")

def bounds_for(sizes: List[int]):
    return [bound_for(size) for size in sizes]

def steps(count: int, like: Tensor):
    return torch.arange(count, device=like.device)

def as_tensor(number: int, like: Tensor):
    return torch.zeros([], dtype=INT64, device=like.device) + number

def along(line: Tensor, dim: int, rank: int):
    return line.view([line.size(0)] + [1] * (rank - 1 - dim))

def validity(sizes: List[int], bounds: List[int], like: Tensor):
    valid = torch.ones([1] * len(sizes), dtype=BOOL, device=like.device)
    for dim in range(len(sizes)):
        if not cf.same(sizes[dim], bounds[dim]):
            valid = valid & along(steps(bounds[dim], like) < sizes[dim], dim, len(sizes))
    return valid

def validity_of(x: Tensor):
    return validity(x.size(), cf.bounds(x), x)

def filled(x: Tensor, value: number):
    return cf.padded(x).masked_fill(~validity_of(x), value) if any_varies(x.size()) else x

def filled_with_extreme(x: Tensor, is_highest: bool):
    if x.is_floating_point():
        return filled(x, float("inf") if is_highest else float("-inf"))
    bits = (1 if x.dtype == BOOL else 7 if x.dtype == INT8 else 8 if x.dtype == UINT8 else 15 if x.dtype == INT16 else
            31 if x.dtype == INT32 else 63)
    highest = 9223372036854775807 >> 63 - bits
    return filled(x, highest if is_highest else 0 if x.dtype == BOOL or x.dtype == UINT8 else -highest - 1)

def resized(padded: Tensor, dim: int, bound: int):
    missing = bound - padded.size(dim)
    if missing > 0:
        return torch.cat([padded, padded.new_zeros(replaced(padded.size(), dim, missing))], dim)
    return padded.narrow(dim, 0, bound) if missing < 0 else padded

def held_at(x: Tensor, bounds: List[int]):
    padded = cf.padded(x)
    for dim in range(x.dim()):
        if bounds[dim] < padded.size(dim):
            require_within(x.size(dim), bounds[dim])
        padded = resized(padded, dim, bounds[dim])
    return padded

def picked(padded: Tensor, dim: int, places: Tensor):
    # A place that is out of range is one of the padding. Under vmap, index_select would save what it picks from.
    return torch.index(padded, only_along(dim, places.clamp(0, padded.size(dim) - 1), padded))

def require_equal(a: int, b: int):
    if not cf.same(a, b):
        cf.require(a == b, "the sizes of two tensors do not match")

def require_elements(x: Tensor, dims: List[int]):
    for dim in dims:
        cf.require(x.size(dim) > 0, "this reduction needs at least one element")

def only_element(x: Tensor):
    cf.require(x.numel() == 1, "a tensor that is used as a number or a condition must have one element")
    return cf.padded(x).reshape(-1)[0]

def broadcast(x: Tensor, sizes: List[int], bounds: List[int]):
    # The padded tensor, with those bounds or 1 for its sizes.
    for _ in range(x.dim() - len(sizes)):
        require_equal(x.size(0), 1)
        x = x.select(0, 0)
    padded = cf.padded(x)
    for back in range(1, x.dim() + 1):
        own, size = x.size(-back), sizes[-back]
        if cf.varies(own) and not cf.same(own, size):
            cf.require((own == size) | (own == 1), "the sizes of two tensors do not match")
            padded = picked(padded, -back, steps(bounds[-back], x) * int(own != 1))
        elif not cf.same(own, 1):
            require_equal(own, size)
            padded = resized(padded, -back, bounds[-back])
    return padded

def common_sizes(operands: List[Tensor], left_out: int):
    # And their bounds, without the last few dimensions. `broadcast` checks that each operand fits.
    sizes: List[int] = []
    bounds: List[int] = []
    for back in range(max([x.dim() for x in operands]), left_out, -1):
        size, bound = 1, 1
        for x in operands:
            own = x.size(-back) if x.dim() >= back else 1
            most = cf.bounds(x)[-back] if x.dim() >= back else 1
            if cf.same(size, own):
                bound = min(bound, most)
            elif cf.same(size, 1) or not (cf.varies(own) or cf.same(own, 1)):
                size, bound = own, most
            elif cf.varies(size) and cf.varies(own):
                size, bound = size + int(size == 1) * (own - size), max(bound, most)
        sizes.append(size)
        bounds.append(bound)
    return sizes, bounds

def elementwise_operands(operands: List[Tensor], cuts_gradients: bool, divides: bool):
    # Padding becomes 1. A zero gradient times an infinite slope would be NaN, and `where` lets none through.
    sizes, bounds = common_sizes(operands, 0)
    floats: List[int] = []
    for x in operands:
        if x.dim() > 0 and x.is_floating_point():
            floats.append(x.dtype)
    prepared: List[Tensor] = []
    for x in operands:
        padded = broadcast(x, sizes, bounds)
        if cuts_gradients if x.is_floating_point() else divides and x.dim() > 0:
            if x.dim() == 0 and len(floats) > 0:
                padded = padded.to(floats[0])
            padded = torch.where(validity(sizes, bounds, x), padded, 1)
        prepared.append(padded)
    return prepared, sizes

def store(target: Tensor, source: Tensor):
    # The padding of a view is a part of its base.
    padded = cf.padded(target)
    elements = broadcast(source, target.size(), padded.size())
    if any_varies(target.size()):
        elements = torch.where(validity_of(target), elements.to(target.dtype), padded)
    padded.copy_(elements)

def window_elements(x: Tensor, dim: int, start: int, length: int, bound: int):
    return cf.bounded(picked(cf.padded(x), dim, steps(bound, x) + start), replaced(x.size(), dim, length))

def store_in_window(x: Tensor, dim: int, start: int, length: int, bound: int, source: Tensor):
    padded = cf.padded(x)
    bounds = replaced(padded.size(), dim, bound)
    elements = broadcast(source, replaced(x.size(), dim, length), bounds).to(x.dtype).expand(bounds)
    places = steps(padded.size(dim), x) - start
    is_inside = along((places >= 0) & (places < length), dim, x.dim()) & validity_of(x)
    updated = torch.where(is_inside, picked(elements, dim, places), padded)
    if cf.is_window(x):
        x.copy_(cf.bounded(updated, x.size()))
    else:
        padded.copy_(updated)

def row_of_window(x: Tensor, dim: int, start: int, length: int, index: int):
    cf.require((index >= -length) & (index < length), "select(): index out of range")
    return x.select(dim, start + index + int(index < 0) * length)
)script";

}  // namespace cfopt

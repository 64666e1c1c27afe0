// The rules for operators that make bounded tensors from numbers, view them or join them.
#include "operators/bounded/rules.h"

namespace cfopt {

const char* const kMovementScripts = R"script(
def on_arange(end: int, dtype: Optional[int], layout: Optional[int], device: Optional[Device], pins: Optional[bool]):
    return on_arange__3(0, end, 1, dtype, layout, device, pins)

def on_arange__2(start: int, end: int, dtype: Optional[int], layout: Optional[int], device: Optional[Device],
                 pins: Optional[bool]):
    return on_arange__3(start, end, 1, dtype, layout, device, pins)

def on_arange__3(start: int, end: int, step: int, dtype: Optional[int], layout: Optional[int], device: Optional[Device],
                 pins: Optional[bool]):
    if cf.varies(step) or step == 0:
        prim.RaiseException("its step must be a constant")
    span = end - start if step > 0 else start - end
    cf.require(span >= 0, "upper bound and lower bound inconsistent with step sign")
    length = (span + (abs(step) - 1)) // abs(step)
    numbers = torch.arange(bound_for(length), device=device) * step + start
    return cf.bounded(numbers if dtype is None else numbers.to(dtype), [length])

def on_select(x: Tensor, dim: int, index: int):
    size, sizes = x.size(dim), x.size()
    cf.require((index >= -size) & (index < size), "select(): index out of range")
    if cf.varies(index):
        place = index + int(index < 0) * size
    else:
        place = min(index, cf.bounds(x)[dim] - 1) if index >= 0 else index + size
    sizes.pop(dim)
    return cf.bounded(cf.padded(x).select(dim, place), sizes)

def clipped(index: int, size: int):
    if cf.varies(index):
        return min(max(index + int(index < 0) * size, 0), size)
    return min(index, size) if index >= 0 else max(index + size, 0)

def on_slice(x: Tensor, dim: int, start: Optional[int], end: Optional[int], step: int):
    if cf.varies(step) or step < 1:
        prim.RaiseException("its step must be a positive constant")
    size, bound = x.size(dim), cf.bounds(x)[dim]
    first = 0 if start is None else start
    last = bound if end is None else end
    has_fixed_end = not cf.varies(last) and last >= 0
    stop = size if has_fixed_end and last >= bound else clipped(last, size)
    if has_fixed_end:
        bound = min(bound, last)
        if cf.varies(stop) and cf.most(-size) <= -last:
            require_within(-size, -last)
            stop = last
    if not cf.varies(first) and first < 0 and step == 1 and cf.same(stop, size) and cf.most(-size) <= first:
        require_within(-size, first)
        return x.narrow(dim, size + first, -first)
    has_fixed_start = not cf.varies(first) and first >= 0
    if not has_fixed_start:
        bound = bound if cf.varies(first) else min(bound, -first)
        first = clipped(first, size)
    length = stop if cf.same(first, 0) else max(stop - first, 0)
    if step > 1:
        length = (length + (step - 1)) // step
    if step == 1 and (cf.varies(first) or (cf.is_window(x) and first < bound)):
        return cf.window(x, wrapped(dim, x.dim()), first, length, bound if cf.varies(first) else bound - first)
    if not cf.varies(first):
        padded = torch.slice(cf.padded(x), dim, first, max(bound, first), step)
        return cf.bounded(padded, replaced(x.size(), dim, length))
    places = steps((bound + step - 1) // step, x) * step + first
    return cf.bounded(picked(cf.padded(x), dim, places), replaced(x.size(), dim, length))

def on_narrow(x: Tensor, dim: int, start: int, length: int):
    size, bound = x.size(dim), cf.bounds(x)[dim]
    cf.require((start >= -size) & (start <= size), "narrow(): start out of range")
    first = start if not cf.varies(start) and start >= 0 else start + int(start < 0) * size
    cf.require((length >= 0) & (first + length <= size), "narrow(): the length exceeds the size of the dimension")
    if cf.varies(first) or cf.is_window(x):
        return cf.window(x, wrapped(dim, x.dim()), first, length, bound if cf.varies(length) else length)
    return cf.bounded(cf.padded(x).narrow(dim, first, bound - first), replaced(x.size(), dim, length))

def on_unsqueeze(x: Tensor, dim: int):
    sizes = x.size()
    sizes.insert(wrapped(dim, x.dim() + 1), 1)
    return cf.bounded(cf.padded(x).unsqueeze(dim), sizes)

def on_squeeze(x: Tensor):
    return on_squeeze__3(x, [dim for dim in range(x.dim())])

def on_squeeze__2(x: Tensor, dim: int):
    return on_squeeze__3(x, [dim])

def on_squeeze__3(x: Tensor, dims: List[int]):
    padded, sizes = cf.padded(x), x.size()
    for dim in range(x.dim() - 1, -1, -1):
        if dim in [wrapped(each, x.dim()) for each in dims]:
            if cf.varies(sizes[dim]):
                prim.RaiseException("the rank of its result follows the data; name the dimension to squeeze")
            if sizes[dim] == 1:
                padded = padded.squeeze(dim)
                sizes.pop(dim)
    return cf.bounded(padded, sizes)

def on_permute(x: Tensor, dims: List[int]):
    return cf.bounded(cf.padded(x).permute(dims), [x.size(dim) for dim in dims])

def on_transpose(x: Tensor, first: int, second: int):
    sizes = replaced(replaced(x.size(), first, x.size(second)), second, x.size(first))
    return cf.bounded(cf.padded(x).transpose(first, second), sizes)

def on_t(x: Tensor):
    return cf.bounded(cf.padded(x).t(), x.size()[::-1])

def on_numpy_T(x: Tensor):
    return x.permute([x.dim() - 1 - dim for dim in range(x.dim())])

def on_mT(x: Tensor):
    return x.transpose(-2, -1)

def on_movedim(x: Tensor, source: int, destination: int):
    dims = [dim for dim in range(x.dim())]
    dims.insert(wrapped(destination, x.dim()), dims.pop(source))
    return x.permute(dims)

def on_expand(x: Tensor, wanted: List[int], is_implicit: bool):
    sizes: List[int] = []
    bounds: List[int] = []
    for dim in range(-len(wanted), 0):
        is_kept = x.dim() >= -dim and (cf.same(wanted[dim], -1) or cf.same(wanted[dim], x.size(dim)))
        sizes.append(x.size(dim) if is_kept else wanted[dim])
        bounds.append(cf.bounds(x)[dim] if is_kept else bound_for(wanted[dim]))
    if len(sizes) < x.dim():
        prim.RaiseException("it has fewer sizes than its operand")
    return cf.bounded(broadcast(x, sizes, bounds).expand(bounds), sizes)

def on_expand_as(x: Tensor, other: Tensor):
    return x.expand(other.size())

def on_broadcast_to(x: Tensor, sizes: List[int]):
    return x.expand(sizes)

def on_broadcast_tensors(operands: List[Tensor]):
    sizes, bounds = common_sizes(operands, 0)
    return [cf.bounded(broadcast(x, sizes, bounds).expand(bounds), sizes) for x in operands]

def with_size_inferred(sizes: List[int], total: int):
    for dim in range(len(sizes)):
        if cf.same(sizes[dim], -1):
            rest = product(replaced(sizes, dim, 1))
            cf.require(rest > 0, "cannot reshape a tensor of 0 elements, since the unspecified size can be any value")
            sizes = replaced(sizes, dim, total // rest)
    if not cf.same(product(sizes), total):
        cf.require(product(sizes) == total, "the shape is invalid for the size of the input")
    return sizes

def on_reshape(x: Tensor, wanted: List[int]):
    sizes = with_size_inferred(wanted, x.numel())
    padded = cf.padded(x)
    # Most often only dimensions of size 1 come and go, or the first dimension alone varies.
    bounds: List[int] = []
    dim = 0
    for size in sizes:
        while dim < x.dim() and cf.same(x.size(dim), 1):
            dim += 1
        if cf.same(size, 1):
            bounds.append(1)
        elif dim < x.dim() and cf.same(size, x.size(dim)):
            bounds.append(padded.size(dim))
            dim += 1
    if len(bounds) == len(sizes) and product(bounds) == padded.numel():
        return cf.bounded(padded.reshape(bounds), sizes)
    if len(sizes) > 0 and not any_varies(x.size()[1:] + sizes[1:]):
        rest = product(sizes[1:])
        if rest > 0 and padded.numel() % rest == 0 and (cf.varies(sizes[0]) or sizes[0] * rest <= padded.numel()):
            return cf.bounded(padded.reshape([padded.numel() // rest] + sizes[1:]), sizes)
    bounds = bounds_for(sizes)
    number = torch.zeros([1] * len(sizes), dtype=INT64, device=x.device)
    for dim in range(len(sizes)):
        number = number * sizes[dim] + along(steps(bounds[dim], x), dim, len(sizes))
    place, stride = torch.zeros_like(number), 1
    for dim in range(x.dim() - 1, -1, -1):
        divisor = as_tensor(x.size(dim), x).clamp_min(1)
        place = place + number.remainder(divisor) * stride
        number, stride = number.floor_divide(divisor), stride * padded.size(dim)
    return cf.bounded(picked(padded.reshape(-1), 0, place.reshape(-1)).view(bounds), sizes)

def on_view(x: Tensor, sizes: List[int]):
    return x.reshape(sizes)

def on_view_as(x: Tensor, other: Tensor):
    return x.reshape(other.size())

def on_reshape_as(x: Tensor, other: Tensor):
    return x.reshape(other.size())

def on_ravel(x: Tensor):
    return x.reshape([x.numel()])

def on_flatten(x: Tensor, start: int, end: int):
    first, last, sizes = wrapped(start, x.dim()), wrapped(end, x.dim()) + 1, x.size()
    return x.reshape(sizes[:first] + [product(sizes[first:last])] + sizes[last:])

def on_unflatten(x: Tensor, dim: int, sizes: List[int]):
    place = wrapped(dim, x.dim())
    return x.reshape(x.size()[:place] + with_size_inferred(sizes, x.size(dim)) + x.size()[place + 1:])

def fixed_size(x: Tensor, dim: int):
    if cf.varies(x.size(dim)):
        prim.RaiseException("it works along a dimension whose size follows the data")
    return x.size(dim)

def on_unbind(x: Tensor, dim: int):
    return [x.select(dim, row) for row in range(fixed_size(x, dim))]

def with_sizes_but(pieces: List[Tensor], x: Tensor, dim: int):
    return [cf.bounded(piece, replaced(x.size(), dim, piece.size(dim))) for piece in pieces]

def on_chunk(x: Tensor, count: int, dim: int):
    return with_sizes_but(cf.padded(x).narrow(dim, 0, fixed_size(x, dim)).chunk(count, dim), x, dim)

def on_split(x: Tensor, size: int, dim: int):
    return with_sizes_but(cf.padded(x).narrow(dim, 0, fixed_size(x, dim)).split(size, dim), x, dim)

def on_split__2(x: Tensor, sizes: List[int], dim: int):
    return on_split_with_sizes(x, sizes, dim)

def on_split_with_sizes(x: Tensor, sizes: List[int], dim: int):
    pieces: List[Tensor] = []
    start = 0
    for size in sizes:
        pieces.append(x.narrow(dim, start, size))
        start += size
    require_equal(start, x.size(dim))
    return pieces

def on_flip(x: Tensor, dims: List[int]):
    padded = cf.padded(x)
    for dim in dims:
        padded = picked(padded, dim, -steps(padded.size(dim), x) + (x.size(dim) - 1))
    return cf.bounded(padded, x.size())

def on_roll(x: Tensor, shifts: List[int], dims: List[int]):
    if len(dims) == 0:
        return x.ravel().roll(shifts, [0]).reshape(x.size())
    padded = cf.padded(x)
    for shift, dim in zip(shifts, dims):
        places = (steps(padded.size(dim), x) - shift).remainder(as_tensor(x.size(dim), x).clamp_min(1))
        padded = picked(padded, dim, places)
    return cf.bounded(padded, x.size())

def on_diagonal(x: Tensor, offset: int, first: int, second: int):
    rows, columns = wrapped(first, x.dim()), wrapped(second, x.dim())
    length = max(min(x.size(rows) + min(offset, 0), x.size(columns) - max(offset, 0)), 0)
    dims = [rows, columns]
    for dim in range(x.dim()):
        if dim not in dims:
            dims.append(dim)
    square, sizes = x.permute(dims), [x.size(dim) for dim in dims[2:]]
    corner = cf.padded(square)[max(-offset, 0):, max(offset, 0):]
    places = steps(min(corner.size(0), corner.size(1)), x)
    return cf.bounded(corner[places, places].movedim(0, -1), sizes + [length])

def on_unfold(x: Tensor, dim: int, size: int, step: int):
    if any_varies([size, step]) or step < 1:
        prim.RaiseException("its size and step must be positive constants")
    cf.require(size <= x.size(dim), "unfold(): the size exceeds that of the dimension")
    place, count = wrapped(dim, x.dim()), (cf.bounds(x)[dim] - size) // step + 1
    places = (steps(count, x).unsqueeze(1) * step + steps(size, x)).view(-1)
    pieces = picked(cf.padded(x), place, places).unflatten(place, [count, size]).movedim(place + 1, -1)
    return cf.bounded(pieces, replaced(x.size(), dim, (x.size(dim) - size) // step + 1) + [size])

def on_repeat(x: Tensor, counts: List[int]):
    x = x.reshape([1] * (len(counts) - x.dim()) + x.size())
    padded, sizes = cf.padded(x), x.size()
    for dim in range(len(counts)):
        if not cf.same(counts[dim], 1):
            places = steps(bound_for(counts[dim]) * padded.size(dim), x)
            padded = picked(padded, dim, places.remainder(as_tensor(sizes[dim], x).clamp_min(1)))
            sizes[dim] = sizes[dim] * counts[dim]
    return cf.bounded(padded, sizes)

def on_cat(operands: List[Tensor], dim: int):
    rank = max([x.dim() for x in operands])
    dtype = torch.cat([x.new_zeros([0]) for x in operands]).dtype
    parts: List[Tensor] = []
    for x in operands:
        if x.dim() == rank:
            parts.append(x)
        elif x.dim() != 1 or cf.varies(x.size(0)) or x.size(0) != 0:
            prim.RaiseException("its operands differ in rank")
    place, sizes, bounds = wrapped(dim, rank), parts[0].size(), cf.bounds(parts[0])
    for x in parts:
        for other in range(rank):
            if other != place:
                require_equal(x.size(other), sizes[other])
                bounds[other] = min(bounds[other], cf.bounds(x)[other])
    padded = torch.cat([held_at(x, replaced(bounds, place, cf.bounds(x)[place])).to(dtype) for x in parts], place)
    # Each element moves down by the padding of the parts before it.
    numbers = steps(padded.size(place), padded)
    places, length, has_gaps = numbers, 0, False
    for x in parts[:-1]:
        length += x.size(place)
        if cf.varies(x.size(place)):
            places, has_gaps = places + (numbers >= length) * (cf.bounds(x)[place] - x.size(place)), True
    sizes[place] = length + parts[-1].size(place)
    return cf.bounded(picked(padded, place, places) if has_gaps else padded, sizes)

def on_stack(operands: List[Tensor], dim: int):
    return torch.cat([x.unsqueeze(dim) for x in operands], dim)

def on_hstack(operands: List[Tensor]):
    return torch.cat(operands, 0 if operands[0].dim() == 1 else 1)

def on_vstack(operands: List[Tensor]):
    return torch.cat([on_atleast_2d(x) for x in operands])

def on_constant_pad_nd(x: Tensor, margins: List[int], value: number):
    padded, sizes = cf.padded(x), x.size()
    for pair in range(len(margins) // 2):
        dim, before, after = x.dim() - 1 - pair, margins[2 * pair], margins[2 * pair + 1]
        size = sizes[dim]
        cf.require(size + min(before, 0) + min(after, 0) >= 0, "the padding takes away more than there is")
        sizes[dim] = size + before + after
        places = steps(bound_for(sizes[dim]), x) - before
        padded = picked(resized(padded, dim, max(padded.size(dim), 1)), dim, places)
        padded = padded.masked_fill(along((places < 0) | (places >= size), dim, x.dim()), value)
    return cf.bounded(padded, sizes)

def on_pad(x: Tensor, margins: List[int], mode: str, value: Optional[float]):
    if mode != "constant":
        prim.RaiseException("only constant padding can follow a size from the data")
    return torch.constant_pad_nd(x, margins, 0.0 if value is None else value)

def no_rows(sizes: List[int], dtype: int, device: Device):
    return torch.zeros(sizes, dtype=dtype, device=device)

def stacked(items: List[Tensor]):
    return torch.stack(items)

def item_of(rows: Tensor, index: int):
    cf.require((index >= -rows.size(0)) & (index < rows.size(0)), "list index out of range")
    return rows.select(0, index)

def stack_of_rows(rows: Tensor, dim: int):
    cf.require(rows.size(0) > 0, "stack expects a non-empty TensorList")
    return rows.movedim(0, dim).clone()

def cat_of_rows(rows: Tensor, dim: int):
    cf.require(rows.size(0) > 0, "torch.cat(): expected a non-empty list of Tensors")
    if rows.dim() < 2:
        prim.RaiseException("its operands have no dimension")
    place = wrapped(dim, rows.dim() - 1)
    return rows.movedim(0, place).flatten(place, place + 1).clone()

def tensor_of_rows(rows: Tensor, dtype: Optional[int], device: Optional[Device]):
    # TorchScript converts only from the default dtype.
    numbers = rows.to(torch.zeros([]).dtype) if rows.is_floating_point() else rows
    numbers = numbers if device is None else numbers.to(device)
    return numbers.clone() if dtype is None else numbers.to(dtype, False, True)
)script";

}  // namespace cfopt

// The rules for operators that choose elements: by a mask, by positions, or by their values.
#include "operators/bounded/rules.h"

namespace cfopt {

const char* const kSelectionScripts = R"script(
def on_nonzero(x: Tensor):
    flags = (filled(x, 0) != 0).reshape(-1)
    total = flags.numel()
    if total == 0:
        return torch.zeros([0, x.dim()], dtype=INT64, device=x.device)
    counts = flags.cumsum(0)
    places = torch.zeros([total + 1], dtype=INT64, device=x.device)
    places = places.scatter(0, torch.where(flags, counts - 1, total), steps(total, x))[:total]
    columns: List[Tensor] = []
    for bound in cf.bounds(x)[:0:-1]:
        columns.insert(0, places.remainder(bound))
        places = places.floor_divide(bound)
    return cf.bounded(torch.stack([places] + columns, 1)[:, :x.dim()], [int(counts[-1]), x.dim()])

def on_argwhere(x: Tensor):
    return x.nonzero()

def on_nonzero_numpy(x: Tensor):
    return (x.unsqueeze(0) if x.dim() == 0 else x).nonzero().unbind(1)

def on_where(x: Tensor):
    return on_nonzero_numpy(x)

def checked_places(places: Tensor, valid: Tensor, size: int, counts_from_end: bool):
    is_inside = (places >= (-size if counts_from_end else 0)) & (places < size)
    cf.require(bool((is_inside | (~valid)).all()), "an index is out of range")
    return torch.where(valid, places + (places < 0) * size if counts_from_end else places, 0)

def selection(x: Tensor, indices: List[Optional[Tensor]], counts_from_end: bool):
    # Padded positions for the indices, which of them are valid, and the sizes and bounds of what they choose.
    dims: List[int] = []
    given: List[Tensor] = []
    are_checked: List[bool] = []
    dim = 0
    for index in indices:
        if index is None:
            dim += 1
        elif index.dtype == BOOL or index.dtype == UINT8:
            if index.dim() == 0:
                prim.RaiseException("a mask without dimensions adds one whose size follows the data")
            for places in index.nonzero().unbind(1):
                own = index.size(len(dims) - len(are_checked))
                if not cf.same(own, x.size(dim)):
                    cf.require(own == x.size(dim), "the shape of the mask does not match that of the indexed tensor")
                dims.append(dim)
                given.append(places)
                dim += 1
            are_checked += [False] * index.dim()
        else:
            dims.append(dim)
            given.append(index.long())
            are_checked.append(True)
            dim += 1
    sizes, bounds = common_sizes(given, 0)
    valid = validity(sizes, bounds, x)
    positions: List[Optional[Tensor]] = []
    for _ in range(dims[-1] + 1):
        positions.append(None)
    for dim, places, is_checked in zip(dims, given, are_checked):
        padded = broadcast(places, sizes, bounds)
        if is_checked:
            positions[dim] = checked_places(padded, valid, x.size(dim), counts_from_end)
        else:
            positions[dim] = torch.where(valid, padded, 0)
    other_sizes, other_bounds = x.size(), cf.bounds(x)
    for dim in dims[::-1]:
        other_sizes.pop(dim)
        other_bounds.pop(dim)
    first = dims[0] if dims[-1] - dims[0] + 1 == len(dims) else 0
    return (positions, valid, other_sizes[:first] + sizes + other_sizes[first:],
            other_bounds[:first] + bounds + other_bounds[first:])

def chosen(x: Tensor, indices: List[Optional[Tensor]], counts_from_end: bool):
    positions, _, sizes, _ = selection(x, indices, counts_from_end)
    return cf.bounded(torch.index(cf.padded(x), positions), sizes)

def with_spare_row(padded: Tensor, dim: int):
    # It takes what the padding writes.
    return resized(padded, dim, padded.size(dim) + 1)

def without_spare_row(wide: Tensor, dim: int, like: Tensor):
    return cf.bounded(wide.narrow(dim, 0, wide.size(dim) - 1), like.size())

def updated(x: Tensor, indices: List[Optional[Tensor]], values: Tensor, accumulates: bool, counts_from_end: bool):
    positions, valid, sizes, bounds = selection(x, indices, counts_from_end)
    dim, places, padded = len(positions) - 1, positions[-1], cf.padded(x)
    assert places is not None
    positions[-1] = torch.where(valid, places, padded.size(dim))
    elements = broadcast(values.to(x.dtype) if values.dim() == 0 else values, sizes, bounds)
    return without_spare_row(torch.index_put(with_spare_row(padded, dim), positions, elements, accumulates), dim, x)

def only_along(dim: int, index: Tensor, x: Tensor):
    if index.dim() > 1 or x.dim() == 0 or (index.dtype != INT64 and index.dtype != INT32):
        prim.RaiseException("its index is no vector of integers")
    indices: List[Optional[Tensor]] = []
    for _ in range(wrapped(dim, x.dim())):
        indices.append(None)
    indices.append(index.unsqueeze(0) if index.dim() == 0 else index)
    return indices

def require_rows(x: Tensor, dim: int, index: Tensor, source: Tensor):
    if source.dim() != x.dim():
        prim.RaiseException("its source has another rank")
    for own, wanted in zip(source.size(), replaced(x.size(), dim, index.numel())):
        require_equal(own, wanted)
    return source

def on_index(x: Tensor, indices: List[Optional[Tensor]]):
    return chosen(x, indices, True)

def on_index_put(x: Tensor, indices: List[Optional[Tensor]], values: Tensor, accumulates: bool):
    return updated(x, indices, values, accumulates, True)

def on_index_select(x: Tensor, dim: int, index: Tensor):
    return chosen(x, only_along(dim, index, x), False)

def on_index_add(x: Tensor, dim: int, index: Tensor, source: Tensor, alpha: number):
    terms = require_rows(x, dim, index, source)
    return updated(x, only_along(dim, index, x), terms if alpha == 1 else terms * alpha, True, False)

def on_index_copy(x: Tensor, dim: int, index: Tensor, source: Tensor):
    return updated(x, only_along(dim, index, x), require_rows(x, dim, index, source), False, False)

def on_index_fill(x: Tensor, dim: int, index: Tensor, value: Tensor):
    return updated(x, only_along(dim, index, x), value, False, True)

def on_index_fill__2(x: Tensor, dim: int, index: Tensor, value: number):
    return x.index_fill(dim, index, x.new_full([], value))

def on_masked_select(x: Tensor, mask: Tensor):
    elements, flags = torch.broadcast_tensors([x, mask])
    return elements[flags] if elements.dim() > 0 else elements.unsqueeze(0)[flags.unsqueeze(0)]

def on_masked_scatter(x: Tensor, mask: Tensor, source: Tensor):
    elements, flags = torch.broadcast_tensors([x, mask])
    count = flags.nonzero().size(0)
    return elements.index_put([flags], source.ravel().narrow(0, 0, count))

def places_in(x: Tensor, dim: int, index: Tensor):
    # For gather and scatter: the padded index, cut to the bounds of `x`, and which of its elements are valid.
    if index.dim() != x.dim():
        prim.RaiseException("its index has another rank")
    bounds = cf.bounds(index)
    for other in range(x.dim()):
        if other != wrapped(dim, x.dim()):
            cf.require(index.size(other) <= x.size(other), "the index is larger than the tensor")
            bounds[other] = min(bounds[other], cf.bounds(x)[other])
    valid = validity(index.size(), bounds, x)
    return checked_places(held_at(index, bounds), valid, x.size(dim), False), valid

def on_gather(x: Tensor, dim: int, index: Tensor, is_sparse: bool):
    return cf.bounded(cf.padded(x).gather(dim, places_in(x, dim, index)[0], sparse_grad=is_sparse), index.size())

def scatter_operands(x: Tensor, dim: int, index: Tensor, source: Tensor):
    places, valid = places_in(x, dim, index)
    padded, elements = cf.padded(x), cf.padded(source)
    for other in range(index.dim()):
        cf.require(index.size(other) <= source.size(other), "the index is larger than the source")
        elements = resized(elements, other, places.size(other))
    return with_spare_row(padded, dim), torch.where(valid, places, padded.size(dim)), elements

def on_scatter(x: Tensor, dim: int, index: Tensor, source: Tensor):
    wide, places, elements = scatter_operands(x, dim, index, source)
    return without_spare_row(wide.scatter(dim, places, elements), dim, x)

def on_scatter__2(x: Tensor, dim: int, index: Tensor, value: number):
    return on_scatter(x, dim, index, x.new_full(index.size(), value))

def on_scatter_add(x: Tensor, dim: int, index: Tensor, source: Tensor):
    wide, places, elements = scatter_operands(x, dim, index, source)
    return without_spare_row(wide.scatter_add(dim, places, elements), dim, x)

def on_scatter_reduce(x: Tensor, dim: int, index: Tensor, source: Tensor, way: str, includes_self: bool):
    wide, places, elements = scatter_operands(x, dim, index, source)
    elements = elements.masked_fill(places == cf.bounds(x)[dim], 1)
    return without_spare_row(wide.scatter_reduce(dim, places, elements, way, include_self=includes_self), dim, x)

def on_embedding(table: Tensor, indices: Tensor, padding: int, scales_gradient: bool, is_sparse: bool):
    if scales_gradient:
        prim.RaiseException("it scales gradients by counts, which padding would change")
    places = checked_places(cf.padded(indices), validity_of(indices), table.size(0), False)
    rows = torch.embedding(cf.padded(table), places, padding, False, is_sparse)
    return cf.bounded(rows, indices.size() + [table.size(1)])

def on_one_hot(x: Tensor, classes: int):
    if cf.same(classes, -1):
        classes = int(x.max()) + 1
    cf.require(bool(((x >= 0) & (x < classes)).all()), "class values must be between 0 and num_classes")
    return (x.unsqueeze(-1) == torch.arange(classes, device=x.device)).long()

def on_repeat_interleave(repeats: Tensor, output_size: Optional[int]):
    if repeats.dim() != 1 or (repeats.dtype != INT64 and repeats.dtype != INT32):
        prim.RaiseException("its repeats are no vector of integers")
    counts = filled(repeats, 0)
    if counts.numel() == 0:
        return counts.clone()
    cf.require(bool((counts >= 0).all()), "repeats can not be negative")
    ends = counts.cumsum(0)
    total = int(ends[-1])
    if output_size is None:
        bound = counts.numel() * max(cf.most(repeats), 0)
        require_within(total, bound)
    else:
        require_equal(total, output_size)
        total, bound = output_size, bound_for(output_size)
    return cf.bounded(torch.searchsorted(ends, steps(bound, repeats), right=True).to(repeats.dtype), [total])

def on_repeat_interleave__2(x: Tensor, repeats: Tensor, dim: Optional[int], output_size: Optional[int]):
    rows, place = (x.ravel(), 0) if dim is None else (x, dim)
    places = on_repeat_interleave(repeats.expand([rows.size(place)]), output_size)
    return cf.bounded(picked(cf.padded(rows), place, cf.padded(places)), replaced(rows.size(), place, places.size(0)))

def on_repeat_interleave__3(x: Tensor, count: int, dim: Optional[int], output_size: Optional[int]):
    return on_repeat_interleave__2(x, as_tensor(count, x), dim, output_size)

def on_bincount(x: Tensor, weights: Optional[Tensor], least: int):
    if x.dim() != 1 or x.is_floating_point() or x.dtype == BOOL or cf.bounds(x)[0] == 0:
        prim.RaiseException("its operand is no vector of integers")
    cf.require(bool((x >= 0).all()), "bincount only supports 1-d non-negative integral inputs")
    bound, places = max(cf.most(x) + 1, bound_for(least)), x.long()
    length = max(int(filled(places, -1).max()) + 1, least)
    require_within(length, bound)
    if weights is None:
        terms = torch.ones_like(places)
    else:
        require_equal(weights.size(0), x.size(0))
        cf.assume(x.size(0) > 0, "the dtype of its result follows whether its operand is empty")
        terms = weights if weights.dtype == FLOAT else weights.to(DOUBLE)
    counts = terms.new_zeros([bound]).scatter_add(0, places, terms)
    return counts if cf.same(least, bound) else cf.bounded(counts, [length])

def on_unique_consecutive(x: Tensor, gives_inverse: bool, gives_counts: bool, dim: Optional[int]):
    if dim is not None and x.dim() != 1:
        prim.RaiseException("only single elements are compared under a bound")
    line = x.ravel().detach()
    padded = cf.padded(line)
    is_first = torch.cat([torch.ones([1], dtype=BOOL, device=x.device), padded[1:] != padded[:-1]])
    starts = cf.bounded(is_first, line.size())
    firsts = starts.nonzero().select(1, 0)
    inverse, counts = firsts.new_zeros([0]), firsts.new_zeros([0])
    if gives_inverse:
        inverse = (starts.cumsum(0) - 1).reshape(x.size())
    if gives_counts:
        ends = filled(firsts, line.size(0))
        counts = cf.bounded(torch.cat([ends[1:], as_tensor(line.size(0), x).view(1)]) - ends, firsts.size())
    return line[firsts], inverse, counts

def on__unique2(x: Tensor, is_sorted: bool, gives_inverse: bool, gives_counts: bool):
    line, order = x.ravel().detach().sort(stable=True, dim=0)
    values, inverse, counts = on_unique_consecutive(line, gives_inverse, gives_counts, None)
    return values, inverse.scatter(0, order, inverse).reshape(x.size()) if gives_inverse else inverse, counts

def on__unique(x: Tensor, is_sorted: bool, gives_inverse: bool):
    values, inverse, _ = on__unique2(x, is_sorted, gives_inverse, False)
    return values, inverse

def on_isin(x: Tensor, others: Tensor, are_unique: bool, inverts: bool):
    found = (x.unsqueeze(-1) == others.ravel()).any(-1)
    return ~found if inverts else found
)script";

}  // namespace cfopt

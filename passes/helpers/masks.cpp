// Helpers for the select form. `live` is a 0-d bool tensor that is true in the lanes that run this code, and
// `partial` says that some lane is dead. Without vmap it never is, and each helper does what the original did.
#include "passes/helpers/helpers.h"

namespace cfopt {

const char* const kMaskHelpers = R"script(
def absent() -> Tensor:
    return torch.zeros([0] * ABSENT_RANK)

def is_absent(x: Tensor) -> bool:
    return x.dim() == ABSENT_RANK and x.size() == [0] * ABSENT_RANK

# For each side of a branch: its lanes, whether it runs, and whether it is partial. An empty batch takes the second.
def split(condition: Tensor, live: Optional[Tensor], partial: bool) -> Tuple[Tensor, Tensor, bool, bool, bool, bool]:
    first = condition if live is None else condition & live
    second = (~condition) if live is None else (~condition) & live
    runs_first = any_lane(first)
    runs_second = not runs_first or any_lane(second)
    return first, second, runs_first, runs_second, partial or runs_second, partial or runs_first

# Whether a trip is partial, and whether some lane has left the loop and needs its values kept.
def trip(running: Tensor, live: Optional[Tensor]) -> Tuple[bool, bool]:
    partial = any_lane(~running)
    return partial, partial if live is None else any_lane(live & ~running)

# Not by `fail`, whose message a tracer would swallow.
def refuse_ragged(line: str, what: str) -> None:
    prim.RaiseException(line + ": the paths through this line give " + what +
                        ", so they cannot be batched or traced together; give every path the same", "RuntimeError")

def require_alike(a: Tensor, b: Tensor, line: str) -> None:
    if a.size() != b.size() or a.dtype != b.dtype:
        what = "dtype" if a.size() == b.size() else "shape, {} and {}".format(a.size(), b.size())
        refuse_ragged(line, "tensors that differ in " + what)

def merge(condition: Tensor, a: Tensor, b: Tensor, has_a: bool, has_b: bool, line: str) -> Tensor:
    if not has_b:
        return a
    if not has_a or is_absent(a):
        return b
    if is_absent(b):
        return a
    require_alike(a, b, line)
    return torch.where(condition, a, b)

def merge_lists(condition: Tensor, a: List[Tensor], b: List[Tensor], has_a: bool, has_b: bool, line: str) -> List[Tensor]:
    if not has_b:
        return a
    if not has_a or (len(a) == 1 and is_absent(a[0])):
        return b
    if len(b) == 1 and is_absent(b[0]):
        return a
    if len(a) != len(b):
        refuse_ragged(line, "lists that differ in length")
    return [merge(condition, a[i], b[i], True, True, line) for i in range(len(a))]

def guards_gradient(x: Tensor, partial: bool) -> bool:
    return partial and torch.is_grad_enabled() and (is_floating(x) or x.is_complex())

def cut(x: Tensor, live: Tensor, partial: bool) -> Tensor:
    return torch.where(live, x, x.detach()) if guards_gradient(x, partial) else x

def cut_optional(x: Optional[Tensor], live: Tensor, partial: bool) -> Optional[Tensor]:
    return None if x is None else cut(x, live, partial)

def cut_list(xs: List[Tensor], live: Tensor, partial: bool) -> List[Tensor]:
    return [cut(x, live, partial) for x in xs]

def saved(x: Tensor) -> Tensor:
    return x.clone() if torch.is_grad_enabled() else x

def saved_optional(x: Optional[Tensor]) -> Optional[Tensor]:
    return None if x is None else saved(x)

def saved_list(xs: List[Tensor]) -> List[Tensor]:
    return [saved(x) for x in xs]

def saved_indices(indices: List[Optional[Tensor]]) -> List[Optional[Tensor]]:
    return [saved_optional(index) for index in indices]

# With the product's gradient cut, ones in the smaller factor give the larger an exact zero, without copying it.
def fill_smaller(a: Tensor, b: Tensor, live: Tensor, partial: bool) -> Tuple[Tensor, Tensor]:
    if guards_gradient(a, partial):
        if count(a) <= count(b):
            a = torch.where(live, a, 1)
        else:
            b = torch.where(live, b, 1)
    return a, b

def safe_index(index: Tensor, live: Tensor, partial: bool) -> Tensor:
    return torch.where(live, index, 0) if partial and not is_mask(index) else index

def as_indices(tensors: List[Tensor]) -> List[Optional[Tensor]]:
    indices: List[Optional[Tensor]] = []
    for tensor in tensors:
        indices.append(tensor)
    return indices

def safe_indices(indices: List[Optional[Tensor]], live: Tensor, partial: bool) -> List[Optional[Tensor]]:
    safe: List[Optional[Tensor]] = []
    for index in indices:
        safe.append(None if index is None else safe_index(index, live, partial))
    return safe

def safe_divisor(x: Tensor, live: Tensor, partial: bool) -> Tensor:
    return torch.where(live, x, torch.ones_like(x)) if partial and not is_floating(x) else x

# Distinct eigenvalues, as the derivatives of the decompositions need.
def safe_matrix(x: Tensor, live: Tensor, partial: bool) -> Tensor:
    if not partial or x.dim() < 2:
        return x
    scale = torch.arange(1, x.size(-1) + 1, device=x.device)
    return torch.where(live, x, (torch.eye(x.size(-2), x.size(-1), device=x.device) * scale).to(x.dtype))

def safe_probability(x: Tensor, live: Tensor, partial: bool) -> Tensor:
    return torch.where(live, x, 0.5) if partial and is_floating(x) else x

# Makes vmap refuse a write that each sample of a batch would make to one shared tensor.
def require_own(x: Tensor, live: Tensor) -> None:
    if not x.is_quantized and not x.is_sparse:
        nothing = x.detach().unsqueeze(0)[:0]
        # Each sample of the batch writes to one shared tensor, such as a buffer. Use cfopt.vmap, which runs them in turn.
        nothing.copy_(torch.where(live, nothing, nothing))

def scratch(x: Tensor, live: Tensor, partial: bool) -> Tensor:
    return torch.where(live, x, x.detach()) if partial else x

def commit(x: Tensor, written: Tensor, live: Tensor, partial: bool) -> None:
    if partial:
        x.copy_(torch.where(live, written, x))

# Masks the values rather than the buffer, where indices cannot repeat: a repeat would double a dead lane's gradient.
def put(x: Tensor, indices: List[Optional[Tensor]], values: Tensor, accumulate: bool, live: Tensor, partial: bool) -> None:
    single = True
    masks = False
    for index in indices:
        if index is not None:
            single = single and count(index) == 1
            masks = masks or is_mask(index)
    if not partial or values.dtype != x.dtype:
        x.index_put_(indices, values, accumulate)
    elif accumulate and not masks:
        x.index_put_(indices, torch.where(live, values, torch.zeros_like(values)), True)
    elif single and not masks:
        x.index_put_(indices, torch.where(live, values, torch.index(x, indices)), False)
    else:
        commit(x, scratch(x, live, True).index_put_(indices, values, accumulate), live, True)

# Only an untracked write can have changed a leaf that needs a gradient.
def store_back(x: Tensor, written: Tensor) -> None:
    if x.requires_grad and x.is_leaf:
        x.detach().copy_(written.detach())
    else:
        x.copy_(written)

# A 0-d tensor that is batched at every level of vmap at which some argument is.
def with_batch_of(anchor: Tensor, x: Optional[Tensor]) -> Tensor:
    if x is None or x.is_quantized or x.is_sparse or x.is_nested or x.is_mkldnn:
        return anchor
    return anchor.to(x.device) | x.new_zeros([], dtype=BOOL)

def with_batch_of_list(anchor: Tensor, xs: List[Tensor]) -> Tensor:
    for x in xs:
        anchor = with_batch_of(anchor, x)
    return anchor

def batched_like(anchor: Tensor, x: Tensor) -> Tensor:
    return x if x.is_quantized or x.is_sparse else torch.where(anchor.to(x.device), x, x)
)script";

}  // namespace cfopt

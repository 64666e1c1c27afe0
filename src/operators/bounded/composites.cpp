// The rules that only spell an operator with others, which have rules of their own.
#include "operators/bounded/rules.h"

namespace cfopt {

const char* const kCompositeScripts = R"script(
def on_eq(a: List[int], b: List[int]):
    holds = len(a) == len(b)
    for first, second in zip(a, b):
        holds = holds & (first == second)
    return holds

def on_ne(a: List[int], b: List[int]):
    return not on_eq(a, b)

def on_equal(a: Tensor, b: Tensor):
    if a.dtype != b.dtype:
        prim.RaiseException("its operands differ in dtype")
    return on_eq(a.size(), b.size()) and bool((a == b).all())

def on_concat(operands: List[Tensor], dim: int):
    return torch.cat(operands, dim)

def on_concatenate(operands: List[Tensor], dim: int):
    return torch.cat(operands, dim)

def on_column_stack(operands: List[Tensor]):
    return torch.cat([as_columns(x) for x in operands], 1)

def as_columns(x: Tensor):
    return x.reshape([x.numel(), 1]) if x.dim() < 2 else x

def on_atleast_1d(x: Tensor):
    return x

def on_atleast_2d(x: Tensor):
    return x.reshape([1, x.numel()]) if x.dim() < 2 else x

def on_swapaxes(x: Tensor, first: int, second: int):
    return x.transpose(first, second)

def on_swapdims(x: Tensor, first: int, second: int):
    return x.transpose(first, second)

def on_flipud(x: Tensor):
    return x.flip([0])

def on_fliplr(x: Tensor):
    return x.flip([1])

def on_tile(x: Tensor, counts: List[int]):
    return x.repeat([1] * max(x.dim() - len(counts), 0) + counts)

def on_meshgrid(lines: List[Tensor]):
    return on_meshgrid__2(lines, "ij")

def on_meshgrid__2(lines: List[Tensor], order: str):
    rank = len(lines)
    axes = [lines[dim].reshape(replaced([1] * rank, dim, of_rank(lines[dim], 1).size(0))) for dim in range(rank)]
    return [grid.transpose(0, int(order == "xy" and rank > 1)) for grid in torch.broadcast_tensors(axes)]

def on_take_along_dim(x: Tensor, index: Tensor, dim: Optional[int]):
    if dim is None:
        return x.ravel().gather(0, index.ravel())
    sizes, _ = common_sizes([x.narrow(dim, 0, 0), index.narrow(dim, 0, 0)], 0)
    places = torch.where(index < 0, index + x.size(dim), index)
    return x.expand(replaced(sizes, dim, -1)).gather(dim, places.expand(replaced(sizes, dim, -1)))

def on_eye(size: int, dtype: Optional[int], layout: Optional[int], device: Optional[Device], pins: Optional[bool]):
    return on_eye__2(size, size, dtype, layout, device, pins)

def on_eye__2(rows: int, columns: int, dtype: Optional[int], layout: Optional[int], device: Optional[Device],
              pins: Optional[bool]):
    is_diagonal = torch.arange(rows, device=device).unsqueeze(1) == torch.arange(columns, device=device)
    return is_diagonal.to(torch.zeros([], dtype=dtype).dtype)

def on_diag(x: Tensor, offset: int):
    if x.dim() != 1:
        return of_rank(x, 2).diagonal(offset).clone()
    places = torch.arange(x.size(0), device=x.device)
    square = torch.where(places.unsqueeze(1) == places, x, x.new_zeros([]))
    before, after = max(offset, 0), max(-offset, 0)
    return square if offset == 0 else torch.constant_pad_nd(square, [before, after, after, before])

def on_linspace(start: number, end: number, count: int, dtype: Optional[int], layout: Optional[int],
                device: Optional[Device], pins: Optional[bool]):
    # ATen counts the second half from the end, which is then exact.
    ends = require_floats(torch.zeros([], dtype=dtype, device=device))
    first, last, places = ends + start, ends + end, torch.arange(count, device=device)
    step = (last - first) / max(count - 1, 1)
    return torch.where(places < max(count // 2, 1), first + step * places, last - step * (-places + (count - 1)))

def on_msort(x: Tensor):
    return x.sort(0)[0]

def on_aminmax(x: Tensor, dim: Optional[int], keeps_dims: bool):
    dims = dims_of(x, None) if dim is None else [dim]
    return x.amin(dims, keeps_dims), x.amax(dims, keeps_dims)

def on_nanmean(x: Tensor, dims: Optional[List[int]], keeps_dims: bool, dtype: Optional[int]):
    over = dims_of(require_floats(x), dims)
    return x.nansum(over, keeps_dims, dtype=dtype) / (~x.isnan()).sum(over, keeps_dims)

def on_var_mean(x: Tensor, is_unbiased: bool):
    return on_var(x, is_unbiased), x.mean()

def on_var_mean__2(x: Tensor, dims: Optional[List[int]], is_unbiased: bool, keeps_dims: bool):
    return on_var__2(x, dims, is_unbiased, keeps_dims), x.mean(dims, keeps_dims)

def on_var_mean__3(x: Tensor, dims: Optional[List[int]], correction: Optional[number], keeps_dims: bool):
    return on_var__3(x, dims, correction, keeps_dims), x.mean(dims, keeps_dims)

def on_std_mean(x: Tensor, is_unbiased: bool):
    return on_std(x, is_unbiased), x.mean()

def on_std_mean__2(x: Tensor, dims: Optional[List[int]], is_unbiased: bool, keeps_dims: bool):
    return on_std__2(x, dims, is_unbiased, keeps_dims), x.mean(dims, keeps_dims)

def on_std_mean__3(x: Tensor, dims: Optional[List[int]], correction: Optional[number], keeps_dims: bool):
    return on_std__3(x, dims, correction, keeps_dims), x.mean(dims, keeps_dims)

def on_quantile(x: Tensor, share: float, dim: Optional[int], keeps_dims: bool, interpolation: str):
    return quantile_at(x, x.new_full([], share), dim, keeps_dims, interpolation)

def on_quantile__2(x: Tensor, shares: Tensor, dim: Optional[int], keeps_dims: bool, interpolation: str):
    if shares.dim() == 0:
        return quantile_at(x, shares, dim, keeps_dims, interpolation)
    return torch.stack([quantile_at(x, share, dim, keeps_dims, interpolation) for share in shares.unbind()])

def quantile_at(x: Tensor, share: Tensor, dim: Optional[int], keeps_dims: bool, interpolation: str):
    # Which element a rank in float32 rounds to differs between versions of PyTorch.
    if x.dtype not in [FLOAT, DOUBLE] or share.dtype != x.dtype or interpolation != "linear":
        prim.RaiseException("only its linear form can follow a size from the data")
    cf.require(x.numel() > 0, "quantile() input tensor must be non-empty")
    cf.require(bool((share >= 0) & (share <= 1)), "quantile() q values must be in the range [0, 1]")
    ordered = (x.ravel() if dim is None else x.movedim(dim, -1)).sort(-1)[0]
    last = ordered.size(-1) - 1
    ranks = torch.where(ordered.isnan().any(-1, True), last, share * last)
    found = ordered.gather(-1, ranks.long()).lerp(ordered.gather(-1, ranks.ceil().long()), ranks - ranks.floor())
    if not keeps_dims:
        return found.squeeze(-1)
    return found.reshape([1] * x.dim()) if dim is None else found.movedim(-1, dim)

def on_addmm(addend: Tensor, a: Tensor, b: Tensor, beta: number, alpha: number):
    products = on_mm(a, b) * alpha
    return products if beta == 0 else products + addend.expand(products.size()) * beta

def on_vdot(a: Tensor, b: Tensor):
    return on_dot(require_floats(a), b)

def on_inner(a: Tensor, b: Tensor):
    return a @ (b.t() if b.dim() == 2 else of_rank(b, 1))

def on_pairwise_distance(a: Tensor, b: Tensor, order: float, eps: float, keeps_dims: bool):
    return torch.linalg_vector_norm(a - b + eps, order, [-1], keeps_dims)

def on_cdist(a: Tensor, b: Tensor, order: float, mode: Optional[int]):
    require_equal(a.size(-1), b.size(-1))
    return torch.linalg_vector_norm(a.unsqueeze(-2) - b.unsqueeze(-3), order, [-1])

def on_glu(x: Tensor, dim: int):
    cf.require(x.size(dim) % 2 == 0, "Halving dimension must be even")
    first, second = x.chunk(2, dim)
    return first * second.sigmoid()

def on_lstm_cell(x: Tensor, state: List[Tensor], w_ih: Tensor, w_hh: Tensor, b_ih: Optional[Tensor],
                 b_hh: Optional[Tensor]):
    require_equal(of_rank(x, 2).size(0), state[0].size(0))
    admits, keeps, news, emits = (torch.linear(x, w_ih, b_ih) + torch.linear(state[0], w_hh, b_hh)).chunk(4, 1)
    memory = keeps.sigmoid() * state[1] + admits.sigmoid() * news.tanh()
    return emits.sigmoid() * memory.tanh(), memory

def on_gru_cell(x: Tensor, state: Tensor, w_ih: Tensor, w_hh: Tensor, b_ih: Optional[Tensor], b_hh: Optional[Tensor]):
    require_equal(of_rank(x, 2).size(0), state.size(0))
    given, own = torch.linear(x, w_ih, b_ih).chunk(3, 1), torch.linear(state, w_hh, b_hh).chunk(3, 1)
    news = (given[2] + (given[0] + own[0]).sigmoid() * own[2]).tanh()
    return (state - news) * (given[1] + own[1]).sigmoid() + news

def reduced(losses: Tensor, reduction: int):
    return losses if reduction == 0 else losses.mean() if reduction == 1 else losses.sum()

def on_kl_div(logs: Tensor, target: Tensor, reduction: int, is_log: bool):
    return reduced(target.exp() * (target - logs) if is_log else target.xlogy(target) - target * logs, reduction)

def on_binary_cross_entropy(x: Tensor, target: Tensor, weight: Optional[Tensor], reduction: int):
    cf.require(on_eq(x.size(), target.size()), "the input and the target differ in size")
    bounds = [min(cf.bounds(x)[dim], cf.bounds(target)[dim]) for dim in range(x.dim())]
    valid = validity(x.size(), bounds, x)
    given, wanted = torch.where(valid, held_at(x, bounds), 0.5), torch.where(valid, held_at(target, bounds), 0.5)
    losses = cf.bounded(torch.binary_cross_entropy(given, wanted, None, 0), x.size())
    return reduced(losses if weight is None else losses * weight, reduction)

def on_scaled_dot_product_attention(query: Tensor, key: Tensor, value: Tensor, mask: Optional[Tensor], dropped: float,
                                    is_causal: bool, scale: Optional[float], groups_heads: bool):
    if dropped != 0 or groups_heads or query.dtype not in [FLOAT, DOUBLE]:
        prim.RaiseException("only its plain form can follow a size from the data")
    scores = query @ key.transpose(-2, -1) * (fixed_size(query, -1) ** -0.5 if scale is None else scale)
    if is_causal:
        scores = scores.masked_fill(torch.ones_like(scores, dtype=BOOL).triu(1), float("-inf"))
    if mask is not None:
        scores = scores.masked_fill(~mask, float("-inf")) if mask.dtype == BOOL else scores + mask
    sees_nothing = (scores == float("-inf")).all(-1, True)
    return scores.masked_fill(sees_nothing, 0).softmax(-1).masked_fill(sees_nothing, 0) @ value

def on_einsum(equation: str, operands: List[Tensor], path: Optional[List[int]]):
    sides = equation.replace(" ", "").split("->")
    terms = sides[0].split(",")
    if len(sides) != 2 or "." in equation or len(terms) != len(operands):
        prim.RaiseException("only an equation with `->` and without `...` can follow a size from the data")
    letters = sides[1]
    for letter in sides[0]:
        letters += "" if letter == "," or letter in letters else letter
    factors: List[Tensor] = []
    for term, x in zip(terms, operands):
        if x.dtype not in [FLOAT, DOUBLE] or x.dtype != operands[0].dtype:
            prim.RaiseException("its operands are not all float32, or all float64")
        x = of_rank(x, len(term)).permute(places_of(letters, term))
        for dim in range(len(letters)):
            x = x if letters[dim] in term else x.unsqueeze(dim)
        factors.append(x)
    products = factors[0]
    for x in factors[1:]:
        products = products * x
    return products if letters == sides[1] else products.sum([dim for dim in range(len(sides[1]), len(letters))])

def places_of(letters: str, term: str):
    places: List[int] = []
    for letter in letters:
        if term.count(letter) > 1:
            prim.RaiseException("it takes a diagonal")
        places += [term.find(letter)] * term.count(letter)
    return places
)script";

}  // namespace cfopt

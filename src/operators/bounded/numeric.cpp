// The rules for operators that combine the elements of bounded tensors.
#include "operators/bounded/rules.h"

namespace cfopt {

const char* const kNumericScripts = R"script(
def dims_of(x: Tensor, dims: Optional[List[int]]):
    if dims is not None and len(dims) > 0:
        return dims
    return [dim for dim in range(x.dim())]

def count_in(x: Tensor, dims: List[int]):
    return product([x.size(dim) for dim in dims])

def require_floats(x: Tensor):
    if not x.is_floating_point():
        prim.RaiseException("its operand is not of floats")
    return x

def on_mean(x: Tensor, dtype: Optional[int]):
    return on_mean__2(x, None, False, dtype)

def on_mean__2(x: Tensor, dims: Optional[List[int]], keeps_dims: bool, dtype: Optional[int]):
    terms = require_floats(x if dtype is None else x.to(dtype))
    wide = terms if terms.dtype == DOUBLE else terms.to(FLOAT)
    return (wide.sum(dims_of(x, dims), keeps_dims) / count_in(x, dims_of(x, dims))).to(terms.dtype)

def variance(x: Tensor, given: Optional[List[int]], correction: float, keeps_dims: bool):
    dims, wide = dims_of(x, given), require_floats(x) if x.dtype == DOUBLE else require_floats(x).to(FLOAT)
    squares = (wide - wide.mean(dims, True)).square().sum(dims, keeps_dims)
    return (squares / (as_tensor(count_in(x, dims), x).to(wide.dtype) - correction).clamp_min(0)).to(x.dtype)

def on_var(x: Tensor, is_unbiased: bool):
    return variance(x, None, float(is_unbiased), False)

def on_var__2(x: Tensor, dims: Optional[List[int]], is_unbiased: bool, keeps_dims: bool):
    return variance(x, dims, float(is_unbiased), keeps_dims)

def on_var__3(x: Tensor, dims: Optional[List[int]], correction: Optional[number], keeps_dims: bool):
    return variance(x, dims, 1.0 if correction is None else float(correction), keeps_dims)

def deviation(variances: Tensor):
    # As in autograd, no gradient passes where it is 0.
    is_zero = variances == 0
    return variances.masked_fill(is_zero, 1).sqrt().masked_fill(is_zero, 0)

def on_std(x: Tensor, is_unbiased: bool):
    return deviation(on_var(x, is_unbiased))

def on_std__2(x: Tensor, dims: Optional[List[int]], is_unbiased: bool, keeps_dims: bool):
    return deviation(on_var__2(x, dims, is_unbiased, keeps_dims))

def on_std__3(x: Tensor, dims: Optional[List[int]], correction: Optional[number], keeps_dims: bool):
    return deviation(on_var__3(x, dims, correction, keeps_dims))

def on_linalg_vector_norm(x: Tensor, order: number, given: Optional[List[int]], keeps_dims: bool, dtype: Optional[int]):
    dims, sizes = [wrapped(dim, x.dim()) for dim in dims_of(x, given)], x.size()
    if float(order) < 0 or float(order) == float("inf"):
        require_elements(x, dims)
    for dim in range(x.dim() - 1, -1, -1):
        if dim in dims:
            sizes = sizes[:dim] + [1] * int(keeps_dims) + sizes[dim + 1:]
    terms = filled(x, float("inf") if float(order) < 0 else 0.0)
    return cf.bounded(torch.linalg_vector_norm(terms, order, dims, keeps_dims, dtype=dtype), sizes)

def on_norm(x: Tensor, order: number):
    return on_linalg_vector_norm(x, order, None, False, None)

def on_norm__2(x: Tensor, order: Optional[number], dims: List[int], keeps_dims: bool):
    return on_linalg_vector_norm(x, 2.0 if order is None else float(order), dims, keeps_dims, None)

def on_linalg_norm(x: Tensor, order: Optional[number], dims: Optional[List[int]], keeps_dims: bool,
                   dtype: Optional[int]):
    if order is not None and len(dims_of(x, dims)) != 1:
        prim.RaiseException("only the Frobenius norm of a matrix can follow a size from the data")
    return on_linalg_vector_norm(x, 2.0 if order is None else float(order), dims, keeps_dims, dtype)

def on_sort(x: Tensor, dim: int, descends: bool):
    return on_sort__2(x, False, dim, descends)

def on_sort__2(x: Tensor, is_stable: Optional[bool], dim: int, descends: bool):
    # Being stable, the sort leaves the padding behind any element that equals it.
    keys = filled(x, float("nan")) if x.is_floating_point() and not descends else filled_with_extreme(x, not descends)
    values, order = keys.sort(stable=True, dim=dim, descending=descends)
    if (is_stable is None or not is_stable) and keys.size(dim) > 16:
        presume_no_ties(cf.bounded(values, x.size()), dim)
    return cf.bounded(values, x.size()), cf.bounded(order, x.size())

def presume_no_ties(ordered: Tensor, dim: int):
    # Which of equal elements ATen puts first is not specified.
    padded = cf.padded(ordered)
    earlier, later = padded.narrow(dim, 0, padded.size(dim) - 1), padded.narrow(dim, 1, padded.size(dim) - 1)
    is_valid = validity_of(ordered).expand_as(padded).narrow(dim, 1, padded.size(dim) - 1)
    cf.presume(not bool((((earlier == later) | (earlier.isnan() & later.isnan())) & is_valid).any()))

def on_argsort(x: Tensor, dim: int, descends: bool):
    return on_sort__2(x.detach(), False, dim, descends)[1]

def on_argsort__2(x: Tensor, is_stable: bool, dim: int, descends: bool):
    return on_sort__2(x.detach(), is_stable, dim, descends)[1]

def on_topk(x: Tensor, count: int, dim: int, takes_largest: bool, is_sorted: bool):
    if not is_sorted:
        prim.RaiseException("the order of its result is not specified")
    cf.require((count >= 0) & (count <= x.size(dim)), "selected index k out of range")
    values, order = x.sort(stable=True, dim=dim, descending=takes_largest)
    presume_no_ties(torch.slice(values, dim, 0, count + 1), dim)
    return values.narrow(dim, 0, count), order.narrow(dim, 0, count)

def on_median(x: Tensor):
    line = require_floats(x).ravel()
    padded, size = cf.padded(line), line.size(0)
    middle = cf.padded(line.detach().sort(stable=True, dim=0)[0]).select(0, max(size - 1, 0) // 2)
    # The greatest of the elements that equal it, which shares the gradient among them and keeps a NaN.
    equals = padded.masked_fill((padded < middle) | (padded > middle) | (~validity_of(line)), float("-inf"))
    return equals.amax(0).masked_fill(as_tensor(size, x) == 0, float("nan"))

def on_searchsorted(line: Tensor, x: Tensor, gives_int32: bool, takes_right: bool, side: Optional[str],
                    sorter: Optional[Tensor]):
    if line.dim() != 1 or sorter is not None:
        prim.RaiseException("only one sorted vector can be searched under a bound")
    found = torch.searchsorted(filled_with_extreme(line, True), cf.padded(x), right=takes_right, side=side)
    return cf.bounded(found.minimum(as_tensor(line.size(0), x)).to(INT32 if gives_int32 else INT64), x.size())

def on_bucketize(x: Tensor, line: Tensor, gives_int32: bool, takes_right: bool):
    return on_searchsorted(line, x, gives_int32, takes_right, None, None)

def factor(x: Tensor, inner: int, bound: int, batch: List[int], bounds: List[int]):
    if x.dim() > 2:
        sizes, all_bounds = batch + x.size()[-2:], bounds + cf.bounds(x)[-2:]
        x = cf.bounded(broadcast(x, sizes, all_bounds).expand(all_bounds), sizes)
    return resized(filled(x, 0), inner, bound)

def on_matmul(a: Tensor, b: Tensor):
    inner = -2 if b.dim() > 1 else -1
    require_equal(a.size(-1), b.size(inner))
    bound = min(cf.bounds(a)[-1], cf.bounds(b)[inner])
    batch, bounds = common_sizes([a, b], 2)
    products = factor(a, -1, bound, batch, bounds) @ factor(b, inner, bound, batch, bounds)
    return cf.bounded(products, batch + a.size()[-2:-1] + (b.size()[-1:] if b.dim() > 1 else b.size()[:0]))

def of_rank(x: Tensor, rank: int):
    if x.dim() != rank:
        prim.RaiseException("an operand has the wrong rank")
    return x

def on_dot(a: Tensor, b: Tensor):
    return of_rank(a, 1) @ of_rank(b, 1)

def on_mv(a: Tensor, b: Tensor):
    return of_rank(a, 2) @ of_rank(b, 1)

def on_mm(a: Tensor, b: Tensor):
    return of_rank(a, 2) @ of_rank(b, 2)

def on_bmm(a: Tensor, b: Tensor):
    require_equal(a.size(0), b.size(0))
    return of_rank(a, 3) @ of_rank(b, 3)

def on_linear(x: Tensor, weight: Tensor, bias: Optional[Tensor]):
    if any_varies(x.size()[-1:] + weight.size()) or (bias is not None and any_varies(bias.size())):
        return x @ weight.t() if bias is None else x @ weight.t() + bias
    return cf.bounded(torch.linear(filled(x, 0), weight, bias), x.size()[:-1] + weight.size()[:-1])

def on_layer_norm(x: Tensor, sizes: List[int], weight: Optional[Tensor], bias: Optional[Tensor], eps: float,
                  uses_cudnn: bool):
    if any_varies(sizes + x.size()[x.dim() - len(sizes):]):
        prim.RaiseException("it works along a dimension whose size follows the data")
    # With an `eps` of 0, equal elements would give NaN, and that would reach the weight's gradient.
    distinct = steps(product(sizes), x).view(sizes).to(x.dtype)
    rows = torch.where(validity_of(x), cf.padded(x), distinct)
    return cf.bounded(torch.layer_norm(rows, sizes, weight, bias, eps, uses_cudnn), x.size())

def convolved_sizes(x: Tensor, weight: Tensor, strides: List[int], margins: List[int], gaps: List[int]):
    # Padding of zeros is what a convolution sees past the end anyway.
    rank = weight.dim() - 2
    if any_varies(weight.size() + [x.size(-rank - 1)]):
        prim.RaiseException("the number of its channels follows the data")
    sizes = replaced(x.size(), -rank - 1, weight.size(0))
    for dim in range(-rank, 0):
        reach = gaps[dim % len(gaps)] * (weight.size(dim) - 1) + 1
        span = sizes[dim] + (2 * margins[dim % len(margins)] - reach)
        cf.require((sizes[dim] > 0) & (span >= 0), "Kernel size can't be greater than actual input size")
        sizes[dim] = span // strides[dim % len(strides)] + 1
    return sizes

def on_conv1d(x: Tensor, weight: Tensor, bias: Optional[Tensor], strides: List[int], margins: List[int],
              gaps: List[int], groups: int):
    sizes = convolved_sizes(x, weight, strides, margins, gaps)
    return cf.bounded(torch.conv1d(filled(x, 0), weight, bias, strides, margins, gaps, groups), sizes)

def on_conv2d(x: Tensor, weight: Tensor, bias: Optional[Tensor], strides: List[int], margins: List[int],
              gaps: List[int], groups: int):
    sizes = convolved_sizes(x, weight, strides, margins, gaps)
    return cf.bounded(torch.conv2d(filled(x, 0), weight, bias, strides, margins, gaps, groups), sizes)

def on_dropout(x: Tensor, p: float, trains: bool):
    if trains and p != 0:
        prim.RaiseException("it would draw for the padding too")
    return x
)script";

}  // namespace cfopt

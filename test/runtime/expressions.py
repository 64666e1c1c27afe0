"""Uses of each operator that kernels hold. A line's expressions are separated by semicolons."""

import re


def split(text):
    return [each.strip() for line in text.splitlines() for each in line.split(";") if each.strip()]


def calls(names, arguments):
    return [f"torch.{name}({arguments})" for name in names.split()]


# On 0-d tensors x and y of one dtype, and the float32 z. These must give the interpreter's very bits.
EXACT = [
    *calls("neg negative abs absolute sign sgn square floor ceil trunc fix round frac positive relu relu6", "x"),
    *calls("isnan isinf isfinite isposinf isneginf signbit logical_not bitwise_not nan_to_num reciprocal", "x"),
    *calls("add sub subtract rsub mul multiply div divide true_divide copysign heaviside", "x, y"),
    *calls(
        "maximum minimum max min fmax fmin eq ne not_equal lt less le less_equal gt greater ge greater_equal", "x, y"
    ),
    *calls("logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor", "x, y"),
    *calls("bitwise_left_shift bitwise_right_shift clamp_min clamp_max", "x, y"),
    *split("""
    x + 0.1; x - 3; x * 0.1; x / 0.3; 2 - x; 3 / x; x + z; x * z; z * x; x / z; x < z; x > 0.1; x == 300; x >= -1
    x & y; x | y; x ^ y; x << y; x >> y; x << 3; x >> 2; x + True; torch.rsub(x, 2)
    x.clone().__iand__(y); x.clone().__ior__(y); x.clone().__ixor__(y)
    x.clone().__ilshift__(y); x.clone().__irshift__(y)
    x.clone().add_(y); x.clone().mul_(0.1); x.clone().add_(z); x.clone().gt_(y); x.clone().copy_(z); x.clone().zero_()
    x % 3; x % -4; x % 2.5; torch.fmod(x, 3); x % torch.where(y == 0, torch.ones_like(y), y)
    x.clamp(-1, 2); x.clamp(min=0.5); x.clip(max=1); x.clamp(y, y + 1); x.clamp(2, 1); torch.hardtanh(x, 0, 2)
    torch.where(x > y, x, z); torch.where(x > y, 1, 2.5); torch.where(x > y, x, 0); x.masked_fill(x > y, 3)
    x.nan_to_num(1.0, 2.0, -3.0); torch.threshold(x, 1, 5); torch.hardshrink(x); torch.leaky_relu(x, 0.25)
    x.to(torch.bool); x.to(torch.float16); x.to(torch.bfloat16); x.float(); x.double(); x.type_as(z); x.cpu()
    x.clamp(0, 100).to(torch.uint8); x.clamp(0, 100).to(torch.int8); x.clamp(0, 100).to(torch.int16); x.long(); x.int()
    torch._to_copy(x, dtype=torch.float64); torch.dropout(x, 0.5, False); x ** 2; x ** 1; x ** 0
    bool(x); float(x); x.is_nonzero(); torch.equal(x, y); torch._is_any_true(x > y); torch._is_all_true(x > y)
    """),
]

# As above, but for half precision, where ATen's rounding depends on the size of the tensor.
EXACT_IN_FULL_PRECISION = split("""
    x // 3; x // -2; x // 0.7; torch.floor_divide(x, torch.where(y == 0, torch.ones_like(y), y))
    torch.div(x, 3, rounding_mode="trunc"); torch.div(x, -3, rounding_mode="floor"); x ** 3; x ** -1.0; x ** -2.0
    """)

CLOSE = [
    *calls("sqrt rsqrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh", "x"),
    *calls("acosh atanh arcsin arccos arctan arcsinh arccosh arctanh erf erfc lgamma logit sinc sigmoid", "x"),
    *calls("special_exp2 special_expm1 special_log1p special_erf special_erfc special_gammaln special_logit", "x"),
    *calls("special_sinc special_expit deg2rad rad2deg hardsigmoid hardswish softshrink log_sigmoid silu mish", "x"),
    *calls("gelu softplus elu selu celu", "x"),
    *calls("atan2 arctan2 hypot logaddexp xlogy special_xlogy pow", "x, y"),
    *split("""
    x ** 0.5; x ** -0.5; x ** 1.7; x ** 5; 2 ** x
    torch.add(x, y, alpha=2); torch.sub(x, y, alpha=3); torch.logit(x, 0.01)
    torch.gelu(x, approximate="tanh"); torch.softplus(x, 2, 5); torch.elu(x, 0.5, 2, 3); torch.celu(x, 2.0)
    torch.addcmul(x, y, y, value=2); torch.addcdiv(x, y, x, value=3); torch.lerp(x, y, 0.25); torch.lerp(x, y, y)
    """),
]

# On the Python ints i and j, the floats u and v, and the bools p and q.
NUMBERS = [
    *(f"{a} {op} {b}" for op in "+ - * / < <= > >= == !=".split() for a, b in ("ij", "uv", "iu")),
    *(f"{name}({a}, {b})" for name in ("min", "max") for a, b in ("ij", "uv", "iu")),
    *calls("sqrt exp expm1 log log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh erf erfc", "u"),
    *calls("lgamma fabs degrees radians isnan isinf isfinite round", "u"),
    *calls("atan2 fmod copysign log", "u, v"),
    *split("""
    i // (j if j != 0 else 7); i % (j if j != 0 else 7); i // 4; i % 8; i // -3; i % -3; u // v; u % v; i % v; u // 2
    divmod(i, j if j != 0 else 7)[0]; divmod(i, j if j != 0 else 7)[1]; divmod(u, 0.75)[0]; divmod(u, 0.75)[1]
    divmod(u, -0.3)[0]
    -i; -u; abs(i); abs(u); i & j; i | j; i ^ j; i << (j & 7); i >> (j & 7); p & q; p | q; p ^ q; not p; p == q; p != q
    int(u); int(p); float(i); float(p); bool(i); bool(u); torch.sqrt(i); torch.gcd(i, j); u ** 2; abs(u) ** 0.5
    (i if i != 0 else 3) ** (j % 5); 2 ** (j % 70); int(10 ** (j % 16)); (u if u != 0 else 3.0) ** v
    torch.floor(u if abs(u) < 1e9 else 0.5); torch.ceil(u if abs(u) < 1e9 else 0.5)
    torch.__range_length(i, j, 3); torch.__range_length(i, j, -2); torch.__derive_index(i, j, 3)
    torch.tensor(i); torch.tensor(u); torch.tensor(p); torch.tensor([[u, v], [1.0, u]]); torch.as_tensor([i, j])
    torch.__round_to_zero_floordiv(i, 3)
    torch.tensor([u], dtype=torch.float64)
    torch.as_tensor(u, dtype=torch.float64); torch.tensor(i, dtype=torch.float64)
    torch.as_tensor([u], dtype=torch.float64)
    torch.full([1], u, dtype=torch.float64); torch.tensor(0.1, dtype=torch.float64)
    torch.tensor(u, dtype=torch.float64); torch.full([2], i); torch.scalar_tensor(i); torch.ops.prim.NumToTensor(u)
    [3, 5, j][i % 3]; (1.5, u)[i % 2]; torch.ones(2) * u; torch.ones(2, dtype=torch.int32) + i; torch.ones(2) > u
    torch.tensor(u).item() * 2; torch.tensor(i).item() + 1; torch.ones(3).clamp(max=i); torch.full([2], 1.5) ** u
    """),
]

# On the vectors a and b of n elements, the n by n matrix m, the index i, the int `half` of it, and 3 indices k.
TENSORS = {
    "reductions": [
        *calls("sum nansum mean prod count_nonzero any all amax amin var std norm linalg_norm max min", "m"),
        *calls("argmax argmin trace linalg_vector_norm", "m"),
        *calls("sum mean prod any all argmax argmin var std logsumexp special_logsumexp cumsum cumprod amax", "m, 0"),
        *calls("softmax log_softmax special_softmax special_log_softmax", "m, 1"),
        *calls("_softmax _log_softmax", "m, 1, False"),
        *split("""
        m.sum(-1, keepdim=True); m.sum([0, 1]); a[0].sum(0); a[:0].sum(); m.max(1)[0]; m.max(1)[1]; m.min(0, True)[1]
        a.var(unbiased=False); m.std(1, correction=0, keepdim=True); a.sum(dtype=torch.float64); a.diff(); m.diff(dim=0)
        a.norm(1); a.norm(3); a.norm(0); torch.linalg_vector_norm(m, float("inf"), [1]); torch.frobenius_norm(m, [0, 1])
        torch.layer_norm(m, [m.size(1)], a, b); torch.rms_norm(a, [a.size(0)], b); a.clone().cumsum_(0)
        torch.batch_norm(m, a, b, b, a.abs() + 1, False, 0.1, 1e-5, False)
        """),
    ],
    "order": split("""
        a.sort()[0]; a.sort(stable=True)[1]; m.sort(stable=True, dim=0, descending=True)[1]; a.argsort(stable=True)
        a.topk(2)[0]; m.topk(1, 0, False)[0]; a.median(); m.median(1)[0]; a.argmax(); a.argmin(); a.max(); a.min(0)[1]
        torch.searchsorted(a.sort()[0], b); torch.searchsorted(a.sort()[0], b, right=True); torch.searchsorted(m, m.t())
        torch.bucketize(b, a.sort()[0]); torch.searchsorted(a.sort()[0], 0.5)
        """),
    "products": split("""
        torch.dot(a, b); torch.vdot(a, b); m @ a; a @ m; m @ m.t()
        torch.mm(m[:2], m); torch.mv(m, a); torch.outer(a, b)
        torch.ger(a, b[:2]); torch.linalg_matmul(m[None], a); torch.bmm(m[None, :2], m[None]); m[:2, None] @ m[:, :3]
        torch.linear(a, m, b); torch.linear(m, m[:2]); torch.addmm(a, m, m, beta=2, alpha=3); torch.addmv(a, m, b)
        torch.baddbmm(a, m[None, :2], m[None]); a.clone().addmv_(m, b)
        """),
    "movement": [
        *calls(
            "alias detach t numpy_T mT diagonal squeeze atleast_2d atleast_1d flatten ravel clone fliplr flipud", "m"
        ),
        *calls("tril triu diag rot90 zeros_like ones_like", "m"),
        *calls("cat concat concatenate stack hstack vstack column_stack", "[a, b]"),
        *split("""
        m.T; m.mT; m.data; m[1:, ::2]; m[:, None]; m.transpose(0, 1)
        m.swapaxes(0, 1); m.swapdims(0, 1); m.permute(1, 0)
        m.movedim(0, 1); m.moveaxis(0, 1); a.expand(2, -1)
        a.expand_as(m); a.broadcast_to([2, a.size(0)]); a.unfold(0, 2, 1)
        torch.broadcast_tensors([a, m])[0]; m.unbind(1)[1]; a.split(2)[1]; a.split_with_sizes([1, a.size(0) - 1])[1]
        torch.unsafe_split(a, 2)[1]; torch.unsafe_split_with_sizes(a, [1, len(a) - 1])[1]
        a.chunk(2)[1]; a.unsafe_chunk(2)[0]; a.unflatten(0, [1, -1]); torch.meshgrid([a, b], indexing="ij")[1]
        torch._unsafe_view(m, [-1]); a.tensor_split(3)[1]; torch.atleast_3d(a); a.resolve_conj()
        m.view(-1); m.view_as(m); m.t().reshape(-1); m.t().reshape_as(m); m.t().contiguous(); m.narrow(1, 1, 2)
        torch.cat([m, a[None].float(), a[:0]])
        torch.stack([m, m.t()], 2); a.flip(0); m.roll(1, 1); a.repeat(2); a.tile([2])
        a.repeat_interleave(2); a.diag_embed()
        torch.pad(a, [1, 2], "constant", 3.0); torch.constant_pad_nd(m, [0, 1, 1, 0])
        torch.pad(a[None], [1, 1], "circular"); torch.pad(a, [-1, 1])
        a + torch.arange(a.size(0)); torch.linspace(0, 1, 4); torch.logspace(0, 1, 3); torch.eye(3); torch.zeros(2, 3)
        torch.ones([2]); torch.full_like(a, 3); a.new_zeros([2])
        a.new_ones([2]); a.new_full([2], 4); a.clone().fill_(b[0])
        torch.empty(2).fill_(1); torch.empty_like(a).copy_(b); a.new_empty([2]).zero_()
        """),
    ],
    "indexing": split("""
        a[i]; a[int(i)]; a[int(i) - a.size(0)]; m[i]; m[:, i]
        m[int(i), int(k[0])]; m[k]; m[k, k]; m[k[:, None], k]; m[:, k]
        m[None][:, k, None, i]; torch.stack([m, m])[k % 2, :, k]; a.narrow(0, half, 2); a[half : half + 2]
        m.unbind(0)[int(i)]; [a, b, m[0]][int(i) % 3]; a.index_select(0, k); m.index_select(1, i); m.gather(1, k[None])
        a.take(k - 1); m.t().take(k); torch.embedding(m, k); torch.one_hot(k, a.size(0)); a.select(0, i)
        a.index_put([i], b[0]); m.index_put([k], a); a.index_put([k], b[:3], True); a.index_put([a > b], b[0])
        m.index_put([a > b], b[0]); m.clone().index_put_([i, i], a[0])
        a.index_copy(0, i[None], b[:1]); a.index_add(0, k, b[:3])
        m.index_fill(1, k, 2); a.scatter(0, k, 1)
        a.scatter(0, i[None], b); m.scatter_add(0, k[None], m); a * a[1].item()
        torch._local_scalar_dense(a[0].float())
        """),
}


def fitting(uses, n):
    """Without those whose kernel form lists each element of an n by n matrix, if that is too many."""
    listed = "fliplr|flipud|tril|triu|rot90|diag_embed"
    return [use for use in uses if n <= 16 or not re.search(listed, use)]


# As TENSORS, in float32 and float64 alone. s is a well-conditioned 3 by 3 matrix.
FULL_PRECISION = split("""
    torch.dist(a, b); torch.dist(m, a, 1)
    torch.cosine_similarity(m, a[None]); torch.mse_loss(a, b); torch.l1_loss(a, b, 2)
    torch.native_layer_norm(m, [m.size(1)], a, b, 1e-5)[2]; torch.diff(a, 2, 0, b[:1]); torch.mse_loss(a, b, 0)
    torch.isclose(a, b); torch.allclose(a, a + 1e-9); torch.allclose(a, b); torch.cross(a[:3], b[:3], 0)
    torch.linalg_cross(s, a[None, :3]); torch.det(s)
    torch.linalg_det(m[:2, :2]); torch.inverse(s); torch.linalg_inv(s.t())
    torch.linalg_solve(s, a[:3]); torch.linalg_solve(s, m[:3, :2])
    torch.tensor(torch.jit.annotate(List[float], a.tolist()))
    torch.full([2], a[0])
    torch.huber_loss(a, b, 0, 0.5); torch.smooth_l1_loss(a, b); torch.smooth_l1_loss(a, b, 2, 0.3)
    torch.binary_cross_entropy_with_logits(a, b.sigmoid()); torch.nll_loss(a, i); torch.nll_loss_nd(m[:3], k, None, 0)
    torch.binary_cross_entropy_with_logits(m, b.sigmoid().expand_as(m), a.detach(), b.detach().abs(), 2)
    torch.cross_entropy_loss(a, i); torch.cross_entropy_loss(m[:3], k, b.detach().abs() + 1, 1, 2)
    torch.cross_entropy_loss(m[None, :, :3], k[None], None, 2)
    torch.softmax(a, 0) * torch.hardtanh(b, a[0].clamp(max=0), 1); torch.ops.aten.FloatImplicit(a[0])
    """)

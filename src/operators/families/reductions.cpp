// Sums, norms, scans and normalisations. Their terms may be added in another order than ATen's.

#include <ATen/OpMathType.h>

#include <numeric>

#include "operators/families/families.h"
#include "operators/forms/lines.h"

namespace cfopt::forms {
namespace {

using Terms = c10::function_ref<Expr(const Index&)>;

/// The elements that make one element of the result.
struct Line {
  Call& call;
  View view;
  at::ScalarType dtype;  // Of the result.

  Code& code() const { return call.code(); }
  Expr at(const Index& index) const { return view.load(index).to(dtype); }
  Expr literal(double value) const { return code().literal(arithmeticTypeOf(dtype), value); }
  Expr combine(Op op, Expr initial, Terms term, int64_t weight = kPlain) const {
    return reduce(code(), view.sizes, weight, op, initial, term);
  }
  Expr sum(Terms term, int64_t weight = kPlain) const { return combine(Op::Add, literal(0), term, weight); }
  Expr sum() const {
    return sum([&](const Index& index) { return at(index); });
  }
};

KernelForm reduction(std::function<Expr(const Line&)> formula, int64_t weight = kPlain) {
  return [=, formula = std::move(formula)](Call& call) {
    const View out = call.result();
    const View self = call.view(0);
    const Dims dims = dimsOf(call, self.rank());
    forEachLine(call.code(), {self, withDimsKept(out, dims, self.rank())}, dims, weight,
                [&](const Views& lines) { lines[1].store({}, formula({call, lines[0], out.dtype})); });
  };
}

Expr sumWithoutNans(const Line& line) {
  return line.sum([&](const Index& index) {
    const Expr value = line.view.load(index);
    return select(isNan(value), 0, value).to(line.dtype);
  });
}

Expr productOf(const Line& line) {
  if (at::isReducedFloatingType(line.dtype)) throw Refusal("ATen rounds each step of it to half precision");
  return line.combine(Op::Mul, line.literal(1), [&](const Index& index) { return line.at(index); });
}

Expr truthOf(const Line& line, Op op) {
  // These alone take an empty list to mean no dimension.
  if (line.call["dim"].isList() && line.call["dim"].toListRef().empty())
    throw Refusal("its list of dimensions is empty");
  const Expr initial = line.code().number(op == Op::And);
  return line.combine(op, initial, [&](const Index& index) { return line.view.load(index).to(Type::Bool); });
}

/// The mean and the sum of squared distances from it. Equal elements give exactly 0, as they do in ATen.
std::pair<Expr, Expr> momentsOf(const Line& line) {
  if (line.view.numel() == 0) throw Refusal("its operand is empty");
  const Expr first = line.at(Index(line.view.rank(), line.code().index(0)));
  const Expr shift = line.sum([&](const Index& index) { return line.at(index) - first; }) / line.view.numel();
  const Expr squares = line.sum([&](const Index& index) {
    const Expr distance = line.at(index) - first - shift;
    return distance * distance;
  });
  return {first + shift, squares};
}

Expr varianceOf(const Line& line) {
  const Call& call = line.call;
  double correction = call.has("correction") ? call["correction"].toScalar().toDouble() : 1;
  if (call.has("unbiased")) correction = call.flag("unbiased") ? 1 : 0;
  // ATen accumulates in double, where the squares of large floats do not overflow.
  const Line precise{line.call, line.view, at::kDouble};
  return momentsOf(precise).second / std::max(0.0, static_cast<double>(line.view.numel()) - correction);
}

Expr normOf(const Line& line, double order, Terms term) {
  const auto magnitude = [&](const Index& index) { return abs(term(index)); };
  if (order == 0) return line.sum([&](const Index& index) { return (term(index) != 0).to(line.dtype); });
  if (order == 1 || line.view.numel() == 1) return line.sum(magnitude);
  if (order == INFINITY) return line.combine(Op::Max, line.literal(0), magnitude);
  if (order == -INFINITY) return line.combine(Op::Min, line.literal(INFINITY), magnitude);
  if (order == 2) {
    return sqrt(line.sum([&](const Index& index) {
      const Expr x = term(index);
      return x * x;
    }));
  }
  return apply(Op::Pow, line.sum([&](const Index& index) { return apply(Op::Pow, magnitude(index), order); }, kCostly),
               1 / order);
}

double orderOf(const Call& call) {
  const IValue& order = call.has("p") ? call["p"] : call["ord"];
  return order.isNone() || order.isString() ? 2 : order.toScalar().toDouble();
}

Expr vectorNorm(const Line& line) {
  return normOf(line, orderOf(line.call), [&](const Index& index) { return line.at(index); });
}

Expr linalgNorm(const Line& line) {
  const IValue& order = line.call["ord"];
  const bool isFrobenius = order.isNone() || (order.isString() && order.toStringRef() == "fro");
  if (line.view.rank() > 1 && !isFrobenius) throw Refusal("kernels have no matrix norm but Frobenius's");
  return vectorNorm(line);
}

Expr logSumExp(const Line& line) {
  const Expr greatest = extremeOf(line.code(), line.view, Op::Max).to(line.dtype);
  const Expr shift = select(isInfinite(greatest), 0, greatest);
  return log(line.sum([&](const Index& index) { return exp(line.at(index) - shift); }, kCostly)) + shift;
}

KernelForm scan(Op op) {
  return [=](Call& call) {
    const View out = call.result();
    const Type type = out.dtype == at::kFloat ? Type::F64 : arithmeticTypeOf(out.dtype);
    const Expr initial = call.code().literal(type, op == Op::Add ? 0 : 1);
    forEachLine(call.code(), {call.view(0), out}, dimsOf(call, out.rank()), kPlain, [&](const Views& lines) {
      call.code().fold(lines[0].sizes, kPlain, {initial}, [&](const Index& index, const Exprs& total) {
        const Expr next = apply(op, total[0], lines[0].load(index).to(out.dtype).to(type));
        lines[1].store(index, next);
        return Exprs{next};
      });
    });
  };
}

void emitSoftmax(Call& call, bool takesLog) {
  Code& code = call.code();
  const View out = call.result();
  if (out.numel() == 0) return;
  forEachLine(code, {call.view(0), out}, dimsOf(call, out.rank()), kCostly, [&](const Views& lines) {
    const Line line{call, lines[0], out.dtype};
    const Expr greatest = extremeOf(code, line.view, Op::Max).to(out.dtype);
    const View powers = code.scratch(line.view.sizes, at::toOpMathType(out.dtype));
    code.compute(powers, kCostly, [&](const Index& index) { return exp(line.at(index) - greatest); });
    const Expr total = line.sum([&](const Index& index) { return powers.load(index); });
    const Expr scale = takesLog ? log(total) : 1 / total;
    code.compute(lines[1], kPlain, [&](const Index& index) {
      return takesLog ? line.at(index) - greatest - scale : powers.load(index) * scale;
    });
  });
}

void emitNormalisation(Call& call, bool centres) {
  const View out = call.result();
  Dims dims(call["normalized_shape"].toListRef().size());
  std::iota(dims.begin(), dims.end(), out.rank() - std::ssize(dims));
  const double machineEpsilon = out.dtype == at::kDouble ? 0x1p-52 : 0x1p-23;
  const double epsilon = call.has("eps") ? call["eps"].toDouble() : machineEpsilon;
  const auto optional = [&](const char* name) {
    return call.has(name) ? std::optional(call.view(name)) : std::nullopt;
  };
  const std::optional<View> weight = optional("weight");
  const std::optional<View> bias = optional("bias");
  forEachLine(call.code(), {call.view(0), out}, dims, kPlain, [&](const Views& lines) {
    const Line line{call, lines[0], out.dtype};
    const auto square = [&](const Index& index) { return line.at(index) * line.at(index); };
    const auto [mean, squares] = centres ? momentsOf(line) : std::pair(line.literal(0), line.sum(square));
    const Expr scale = 1 / sqrt(squares / line.view.numel() + epsilon);
    call.code().compute(lines[1], kPlain, [&](const Index& index) {
      Expr value = (line.at(index) - mean) * scale;
      if (weight) value = value * weight->load(index).to(value.type());
      return bias ? value + bias->load(index).to(value.type()) : value;
    });
  });
}

constexpr const char* kBatchNorm = R"(
def batch_norm(x: Tensor, weight: Optional[Tensor], bias: Optional[Tensor], mean: Tensor, variance: Tensor,
               training: bool, momentum: float, eps: float, uses_cudnn: bool):
    if training:
        prim.RaiseException("kernels only have it with running statistics")
    wide, channels = torch.promote_types(x.dtype, FLOAT), [-1] + [1] * (x.dim() - 2)
    scale = (variance.to(wide) + eps).rsqrt().reshape(channels)
    scale = scale if weight is None else scale * weight.reshape(channels)
    shift = -mean.reshape(channels) * scale
    return torch.addcmul(shift if bias is None else shift + bias.reshape(channels), x, scale).to(x.dtype))";

constexpr const char* kNativeLayerNorm = R"(
def native_layer_norm(x: Tensor, shape: List[int], weight: Optional[Tensor], bias: Optional[Tensor], eps: float):
    dims = [-1 - i for i in range(len(shape))]
    spread = (x.var(dims, False, True) + eps).rsqrt()
    return torch.layer_norm(x, shape, weight, bias, eps), x.mean(dims, True), spread)";

constexpr const char* kDifference = R"(
def diff(x: Tensor, n: int, dim: int, before: Optional[Tensor], after: Optional[Tensor]):
    x = x if before is None else torch.cat([before, x], dim)
    x = x if after is None else torch.cat([x, after], dim)
    for _ in range(n):
        later, earlier = torch.slice(x, dim, 1), torch.slice(x, dim, 0, -1)
        x = later != earlier if x.dtype == BOOL else later - earlier
    return x)";

constexpr const char* kCosineSimilarity = R"(
def cosine_similarity(a: Tensor, b: Tensor, dim: int, eps: float):
    dtype = torch.result_type(a, b)
    a, b = torch.broadcast_tensors([a.to(dtype), b.to(dtype)])
    return (a / a.norm(2, dim, True).clamp_min(eps) * (b / b.norm(2, dim, True).clamp_min(eps))).sum(dim))";

constexpr const char* kMeanSquaredError = R"(
def mse_loss(a: Tensor, b: Tensor, reduction: int):
    return reduced_loss((a - b).square(), reduction)
def reduced_loss(losses: Tensor, reduction: int):
    return losses if reduction == 0 else losses.mean() if reduction == 1 else losses.sum())";

}  // namespace

Rows reductionRows() {
  using L = const Line&;
  const KernelForm any = reduction([](L x) { return truthOf(x, Op::Or); });
  const KernelForm all = reduction([](L x) { return truthOf(x, Op::And); });
  return {
      {"sum", kLinear | kCheap | kReducesAll, reduction([](L x) { return x.sum(); })},
      {"nansum", 0, reduction(sumWithoutNans)},
      {"mean", kLinear | kReducesAll,
       reduction([](L x) { return Line{x.call, x.view, at::toOpMathType(x.dtype)}.sum() / x.view.numel(); })},
      {"prod", kReducesAll, reduction(productOf)},
      {"count_nonzero", kNoGradient | kReducesAll,
       reduction([](L x) { return x.sum([&](const Index& i) { return (x.view.load(i) != 0).to(x.dtype); }); })},
      {"any", kPredicate | kReducesAll, any},
      {"all", kPredicate | kReducesAll, all},
      {"_is_any_true", kGivesMask | kNoGradient, any},
      {"_is_all_true", kGivesMask | kNoGradient, all},
      {"amax", kReducesAll, reduction([](L x) { return extremeOf(x.code(), x.view, Op::Max); })},
      {"amin", kReducesAll, reduction([](L x) { return extremeOf(x.code(), x.view, Op::Min); })},
      {"var", kReducesAll, reduction(varianceOf)},
      {"std", kSingular | kReducesAll, reduction([](L x) { return sqrt(varianceOf(x)); })},
      {"norm frobenius_norm linalg_vector_norm", kSingular | kReducesAll, reduction(vectorNorm)},
      {"linalg_norm", kSingular | kReducesAll, reduction(linalgNorm)},
      {"logsumexp", 0, reduction(logSumExp, kCostly)},
      {"cumsum", 0, scan(Op::Add)},
      {"cumprod", 0, scan(Op::Mul)},
      {"diff", 0, kDifference},
      {"softmax _softmax", 0, [](Call& call) { emitSoftmax(call, false); }},
      {"log_softmax _log_softmax", 0, [](Call& call) { emitSoftmax(call, true); }},
      {"layer_norm", 0, [](Call& call) { emitNormalisation(call, true); }},
      {"native_layer_norm", 0, kNativeLayerNorm},
      {"rms_norm", 0, [](Call& call) { emitNormalisation(call, false); }},
      {"batch_norm", 0, kBatchNorm},
      {"dist", 0, "def dist(a: Tensor, b: Tensor, p: float): return (a - b).norm(p)"},
      {"cosine_similarity", 0, kCosineSimilarity},
      {"mse_loss", 0, kMeanSquaredError},
      {"l1_loss", 0,
       "def l1_loss(a: Tensor, b: Tensor, reduction: int): return reduced_loss((a - b).abs(), reduction)"},
      {"nll_loss nll_loss_nd nll_loss2d cross_entropy_loss multi_margin_loss", 0, {}, {Guard::Index, "target"}},
      {"binary_cross_entropy", 0, {}, {Guard::Probability, "self target"}},
  };
}

}  // namespace cfopt::forms

// Operators that scale a line by a statistic of it.
#include <ATen/OpMathType.h>

#include <numeric>

#include "operators/families/families.h"
#include "operators/forms/lines.h"

namespace cfopt::forms {
namespace {

void reverseSoftmax(Pullback& back, bool takesLog) {
  Code& code = back.code();
  forEachLineBack(back, kCostly, [&](const Views& lines) {
    const View &y = lines[2], &g = lines[3];
    const Expr total = reduce(code, y.sizes, kPlain, Op::Add, code.literal(arithmeticTypeOf(g.dtype), 0),
                              [&](const Index& i) { return takesLog ? g.load(i) : g.load(i) * y.load(i); });
    code.forEach(y.sizes, takesLog ? kCostly : kPlain, [&](const Index& i) {
      lines[1].add(i, takesLog ? g.load(i) - exp(y.load(i)) * total : (g.load(i) - total) * y.load(i));
    });
  });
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

/// layer_norm, which centres, or rms_norm.
class Normalisation {
 public:
  Normalisation(Call& call, bool centres)
      : call_(call), centres_(centres), dtype_(call.dtype()), dims_(call["normalized_shape"].toListRef().size()) {
    std::iota(dims_.begin(), dims_.end(), call.raw(0).toTensor().dim() - std::ssize(dims_));
  }

  void emit() const {
    forEachLine(call_.code(), {call_.view(0), call_.result()}, dims_, kPlain, [&](const Views& lines) {
      const Line line{call_, lines[0], dtype_};
      const auto [mean, scale] = statisticsOf(line);
      call_.code().compute(lines[1], kPlain, [&](const Index& index) {
        const Expr value = weighted((line.at(index) - mean) * scale, index);
        return call_.has("bias") ? value + call_.view("bias").load(index).to(value.type()) : value;
      });
    });
  }

  void reverse(Pullback& back) const {
    const std::optional<View> input = back.target(0), weight = back.target("weight");
    const Views views{call_.view(0), back.gradient, input.value_or(back.gradient)};
    forEachLine(call_.code(), views, dims_, kPlain, [&](const Views& lines) {
      const Line line{call_, lines[0], dtype_};
      const auto [mean, scale] = statisticsOf(line);
      const auto normal = [&](const Index& index) { return (line.at(index) - mean) * scale; };
      const auto inner = [&](const Index& index) { return weighted(lines[1].load(index), index); };
      const Expr along = line.sum([&](const Index& index) { return inner(index) * normal(index); }) / lines[0].numel();
      const Expr shift = centres_ ? line.sum(inner) / lines[0].numel() : line.literal(0);
      call_.code().forEach(lines[0].sizes, kCostly, [&](const Index& index) {
        if (input) lines[2].add(index, (inner(index) - shift - normal(index) * along) * scale);
        if (weight) weight->add(index, lines[1].load(index) * normal(index));
      });
    });
    back.passOn("bias");
  }

 private:
  /// What is taken from each element, and what the rest is multiplied by.
  std::pair<Expr, Expr> statisticsOf(const Line& line) const {
    const double machineEpsilon = dtype_ == at::kDouble ? 0x1p-52 : 0x1p-23;
    const double epsilon = call_.has("eps") ? call_["eps"].toDouble() : machineEpsilon;
    const auto square = [&](const Index& index) { return line.at(index) * line.at(index); };
    const auto [mean, squares] = centres_ ? momentsOf(line) : std::pair(line.literal(0), line.sum(square));
    return {mean, 1 / sqrt(squares / line.view.numel() + epsilon)};
  }

  Expr weighted(Expr value, const Index& index) const {
    return call_.has("weight") ? value * call_.view("weight").load(index).to(value.type()) : value;
  }

  Call& call_;
  bool centres_;
  at::ScalarType dtype_;
  Dims dims_;
};

constexpr const char* kBatchNorm = R"(
def batch_norm(x: Tensor, weight: Optional[Tensor], bias: Optional[Tensor], mean: Tensor, variance: Tensor,
               training: bool, momentum: float, eps: float, uses_cudnn: bool):
    if training:
        prim.RaiseException("kernels only have it with running statistics")
    wide, channels = torch.promote_types(x.dtype, FLOAT), [-1] + [1] * (x.dim() - 2)
    scale = (variance.detach().to(wide) + eps).rsqrt().reshape(channels)
    scale = scale if weight is None else scale * weight.reshape(channels)
    shift = -mean.detach().reshape(channels) * scale
    return torch.addcmul(shift if bias is None else shift + bias.reshape(channels), x, scale).to(x.dtype))";

constexpr const char* kNativeLayerNorm = R"(
def native_layer_norm(x: Tensor, shape: List[int], weight: Optional[Tensor], bias: Optional[Tensor], eps: float):
    dims = [-1 - i for i in range(len(shape))]
    spread = (x.var(dims, False, True) + eps).rsqrt()
    return torch.layer_norm(x, shape, weight, bias, eps), x.mean(dims, True).detach(), spread.detach())";

constexpr const char* kCosineSimilarity = R"(
def cosine_similarity(a: Tensor, b: Tensor, dim: int, eps: float):
    dtype = torch.result_type(a, b)
    a, b = torch.broadcast_tensors([a.to(dtype), b.to(dtype)])
    return (a / bounded_norm(a, dim, eps) * (b / bounded_norm(b, dim, eps))).sum(dim)
def bounded_norm(x: Tensor, dim: int, eps: float):
    norm = x.norm(2, dim, True)  # Autograd does not see the bound.
    return torch.where(norm < eps, norm - norm.detach() + eps, norm))";

}  // namespace

Rows normalisationRows() {
  return {
      {"softmax _softmax", kSlow | kSavesResult, [](Call& call) { emitSoftmax(call, false); },
       [](Pullback& back) { reverseSoftmax(back, false); }},
      {"log_softmax _log_softmax", kSlow | kSavesResult, [](Call& call) { emitSoftmax(call, true); },
       [](Pullback& back) { reverseSoftmax(back, true); }},
      {"layer_norm", kSlow, [](Call& call) { Normalisation(call, true).emit(); },
       [](Pullback& back) { Normalisation(back.call, true).reverse(back); }},
      {"native_layer_norm", 0, kNativeLayerNorm},
      {"rms_norm", kSlow, [](Call& call) { Normalisation(call, false).emit(); },
       [](Pullback& back) { Normalisation(back.call, false).reverse(back); }},
      {"batch_norm", 0, kBatchNorm},
      {"cosine_similarity", 0, kCosineSimilarity},
  };
}

}  // namespace cfopt::forms

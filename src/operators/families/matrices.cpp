// Products of small matrices.

#include "operators/families/families.h"
#include "operators/forms/lines.h"
#include "operators/forms/products.h"

namespace cfopt::forms {
namespace {

void emitProduct(Call& call) {
  const View out = call.result();
  const View left = call.view(0);
  if (left.dtype != out.dtype) throw Refusal("kernels do not take 'out_dtype'");
  multiply(call.code(), {out, left, call.view(1), out}, [](Expr sum, const View&) { return sum; });
}

void reverseProduct(Pullback& back) {
  multiplyBack(back.code(), back.gradient, back.call.view(0), back.call.view(1), back.target(0), back.target(1));
}

View asRightFactor(const View& weight) {
  return weight.transpose(0, weight.rank() - 1);
}

void emitLinear(Call& call) {
  const View out = call.result();
  const bool hasBias = call.has(2);
  if (hasBias && call.raw(2).toTensor().dim() > 1) throw Refusal("kernels only take a bias of one dimension");
  multiply(call.code(), {out, call.view(0), asRightFactor(call.view(1)), hasBias ? call.view(2) : out},
           [&](Expr sum, const View& bias) { return hasBias ? sum + bias.load().to(sum.type()) : sum; });
}

void reverseLinear(Pullback& back) {
  const std::optional<View> weight = back.target(1);
  multiplyBack(back.code(), back.gradient, back.call.view(0), asRightFactor(back.call.view(1)), back.target(0),
               weight ? std::optional(asRightFactor(*weight)) : std::nullopt);
  back.passOn(2);
}

void emitAddProduct(Call& call) {
  const View out = call.result();
  const View addend = call.view(0);
  const View left = call.view(1);
  const bool ignoresAddend = call["beta"].toScalar().toDouble() == 0;
  if (left.dtype != out.dtype || call["alpha"].toScalar().toDouble() == 0)
    throw Refusal("kernels only have its plain form");
  const Expr alpha = call.scalar("alpha", at::toOpMathType(out.dtype));
  const Expr beta = call.scalar("beta", at::toOpMathType(out.dtype));
  multiply(call.code(), {out, left, call.view(2), addend},
           [&](Expr sum, const View& old) { return ignoresAddend ? sum * alpha : fma(old.load(), beta, sum * alpha); });
}

void reverseAddProduct(Pullback& back) {
  const View& gradient = back.gradient;
  const auto times = [&](const char* factor, const Index& index) {
    return gradient.load(index) * back.call.scalar(factor, gradient.dtype);
  };
  back.add(0, [&](const Index& index) { return times("beta", index); });
  back.code().compute(gradient, kPlain, [&](const Index& index) { return times("alpha", index); });
  multiplyBack(back.code(), gradient, back.call.view(1), back.call.view(2), back.target(1), back.target(2));
}

/// Hands each element of the cross product of `left` and `right` to View::store or View::add of `out`.
void cross(Call& call, const View& out, const View& left, const View& right,
           void (View::*put)(const Index&, Expr) const) {
  const at::DimVector sizes = call.view(0).sizes;
  const int64_t dim = call.has("dim") ? call.dim(out.rank()) : std::ranges::find(sizes, 3) - sizes.begin();
  forEachLine(call.code(), {out, left, right}, {dim}, kPlain, [&](const Views& lines) {
    const auto product = [&](int64_t i, int64_t j) {
      const Expr factor = lines[1].select(0, i % 3).load();
      return factor * lines[2].select(0, j % 3).load();
    };
    for (int64_t i = 0; i < 3; ++i) {
      const Expr forward = product(i + 1, i + 2);
      (lines[0].select(0, i).*put)({}, forward - product(i + 2, i + 1));
    }
  });
}

void emitCross(Call& call) {
  if (at::isReducedFloatingType(call.dtype())) throw Refusal("ATen rounds each step of it to half precision");
  cross(call, call.result(), call.view(0), call.view(1), &View::store);
}

void reverseCross(Pullback& back) {
  if (const auto left = back.target(0)) cross(back.call, *left, back.call.view(1), back.gradient, &View::add);
  if (const auto right = back.target(1)) cross(back.call, *right, back.gradient, back.call.view(0), &View::add);
}

}  // namespace

Rows matrixRows() {
  return {
      {"matmul mm mv bmm", kBilinear | kSlow | kMultiplies, emitProduct, reverseProduct},
      {"dot vdot", kReducesAll | kSlow | kMultiplies, emitProduct, reverseProduct},
      {"linear", kBilinear | kSlow | kMultiplies, emitLinear, reverseLinear},
      {"addmm addmv baddbmm", kSlow, emitAddProduct, reverseAddProduct},
      {"outer", kPromotes, "def outer(a: Tensor, b: Tensor): return a.unsqueeze(1) * b"},
      {"cross linalg_cross", 0, emitCross, reverseCross},
      {"trace", 0, "def trace(x: Tensor): return x.diagonal().sum()"},
      {"conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d _convolution", kBilinear},
  };
}

}  // namespace cfopt::forms

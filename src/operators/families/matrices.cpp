// Products and linear systems of small matrices.

#include "operators/families/families.h"
#include "operators/forms/lines.h"

namespace cfopt::forms {
namespace {

/// Sums that run side by side, to hide the latency of one fused multiply-add behind the others.
constexpr int64_t kAccumulators = 4;
/// A product with no more multiplications than this is straight-line code, so that its operands stay in registers.
constexpr int64_t kUnrolledProducts = 64;

/// What becomes of a sum of products, given the addend's element. With none, it is added to what the result holds.
using Finish = c10::function_ref<Expr(Expr sum, const View& addend)>;

/// out[j] = sum over k of vector[k] * matrix[k, j]. `addend` is indexed like `out`.
void multiplyVector(Code& code, const View& out, const View& vector, const View& matrix, const View& addend,
                    Finish finish) {
  const int64_t depth = vector.sizes[0];
  const int64_t width = matrix.sizes[1];
  const bool isSmall = depth * width <= kUnrolledProducts;
  const bool startsFromOut = !finish && !out.isSum() && out.strides[0] != 0;
  const auto computeColumns = [&](Expr first, int64_t count) {
    const auto addRow = [&](const Index& k, Exprs sums) {
      const Expr factor = vector.load(k);
      for (int64_t j = 0; j < count; ++j) sums[j] = fma(factor, matrix.load({k[0], first + j}), sums[j]);
      return sums;
    };
    Exprs sums(count, code.literal(arithmeticTypeOf(out.dtype), finish ? 0 : -0.0));
    for (int64_t j = 0; startsFromOut && j < count; ++j) sums[j] = out.load({first + j});
    for (int64_t k = 0; isSmall && k < depth; ++k) sums = addRow({code.index(k)}, sums);
    if (!isSmall) sums = code.fold({depth}, count, sums, addRow);
    for (int64_t j = 0; j < count; ++j) {
      const Expr sum = finish ? finish(sums[j], addend.select(0, first + j)) : sums[j];
      finish || startsFromOut ? out.store({first + j}, sum) : out.add({first + j}, sum);
    }
  };
  if (isSmall) return computeColumns(code.index(0), width);
  const int64_t groups = width / kAccumulators;
  code.forEach({groups}, depth * kAccumulators,
               [&](const Index& i) { computeColumns(i[0] * kAccumulators, kAccumulators); });
  if (width % kAccumulators != 0) computeColumns(code.index(groups * kAccumulators), width % kAccumulators);
}

View withRank(View view, int64_t rank) {
  while (view.rank() < rank) view = view.unsqueeze(0);
  return view;
}

/// The views of torch.matmul, as batches of matrices of one rank.
struct Product {
  Product(View result, View first, View second, View added)
      : out(std::move(result)),
        left(std::move(first)),
        right(std::move(second)),
        addend(withRank(std::move(added), out.rank())) {
    if (right.rank() == 1) {
      for (View* view : {&right, &out, &addend}) *view = view->unsqueeze(view->rank());
    }
    if (left.rank() == 1) {
      for (View* view : {&left, &out, &addend}) *view = view->unsqueeze(view->rank() - 1);
    }
    for (View* view : {&left, &right}) *view = withRank(*view, out.rank());
  }

  View out, left, right, addend;
};

View transposed(const View& matrices) {
  return matrices.transpose(matrices.rank() - 2, matrices.rank() - 1);
}

void multiply(Code& code, const Product& product, Finish finish = {}) {
  if (product.out.numel() * product.left.sizes.back() > code.limits().work)
    throw Refusal("its operands are large enough for ATen");
  const int64_t rank = product.out.rank();
  const Views operands{product.out, product.left, product.right, product.addend};
  forEachLine(code, operands, {rank - 2, rank - 1}, kPlain, [&](Views matrices) {
    // The accumulators run along the longer side of the result. A matrix that is added to is walked as it lies.
    const View& out = matrices[0];
    const bool followsMemory = !finish && std::min(out.sizes[0], out.sizes[1]) >= kAccumulators;
    if (followsMemory ? out.strides[0] < out.strides[1] : out.sizes[0] > out.sizes[1]) {
      for (View& matrix : matrices) matrix = matrix.transpose(0, 1);
      std::swap(matrices[1], matrices[2]);
    }
    const int64_t weight = matrices[2].numel() * kAccumulators * kAccumulators / kUnrolledProducts;
    code.forEach({matrices[0].sizes[0]}, weight, [&](const Index& row) {
      multiplyVector(code, matrices[0].select(0, row[0]), matrices[1].select(0, row[0]), matrices[2],
                     matrices[3].select(0, row[0]), finish);
    });
  });
}

/// Adds the gradients of `left @ right` to the targets, which are shaped like those.
void multiplyBack(Code& code, const View& gradient, const View& left, const View& right,
                  const std::optional<View>& leftTarget, const std::optional<View>& rightTarget) {
  const Product values(gradient, left, right, gradient);
  const Product targets(gradient, leftTarget.value_or(left), rightTarget.value_or(right), gradient);
  if (leftTarget) multiply(code, {targets.left, values.out, transposed(values.right), targets.left});
  if (rightTarget) multiply(code, {targets.right, transposed(values.left), values.out, targets.right});
}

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

/// Elimination is straight-line code of about this size cubed.
constexpr int64_t kMaxEliminated = 6;

using Matrix = std::vector<Exprs>;

Matrix rowsOf(const View& matrix) {
  if (matrix.rank() != 2 || std::max(matrix.sizes[0], matrix.sizes[1]) > kMaxEliminated) {
    throw Refusal(c10::str("kernels only eliminate single matrices of up to ", kMaxEliminated, " rows and columns"));
  }
  Matrix rows(matrix.sizes[0]);
  for (int64_t i = 0; i < matrix.sizes[0]; ++i) {
    for (int64_t j = 0; j < matrix.sizes[1]; ++j) rows[i].push_back(matrix.select(0, i).select(0, j).load());
  }
  return rows;
}

/// Makes the square at the left of `rows` upper triangular, with LAPACK's choice of pivots. Gives its determinant.
Expr eliminate(Matrix& rows, Expr determinant) {
  for (size_t k = 0; k < rows.size(); ++k) {
    for (size_t i = k + 1; i < rows.size(); ++i) {
      const Expr swaps = abs(rows[i][k]) > abs(rows[k][k]);
      determinant = select(swaps, -determinant, determinant);
      for (size_t j = k; j < rows[k].size(); ++j) {
        const Expr upper = select(swaps, rows[i][j], rows[k][j]);
        rows[i][j] = select(swaps, rows[k][j], rows[i][j]);
        rows[k][j] = upper;
      }
    }
    determinant = determinant * rows[k][k];
    for (size_t i = k + 1; i < rows.size(); ++i) {
      const Expr factor = select(rows[i][k] == 0, 0, -rows[i][k] / rows[k][k]);
      // Fused, this would keep the factor's rounding error where dependent rows should cancel.
      for (size_t j = k + 1; j < rows[k].size(); ++j) rows[i][j] = factor * rows[k][j] + rows[i][j];
    }
  }
  return determinant;
}

/// `rows` has the right-hand sides after the square. Gives whether there is one solution.
Expr solveInto(Code& code, const View& out, Matrix rows) {
  const auto size = static_cast<int64_t>(rows.size());
  eliminate(rows, code.index(1).to(out.dtype));
  Expr isRegular = code.number(true);
  for (int64_t i = size - 1; i >= 0; --i) {
    isRegular = isRegular & (rows[i][i] != 0);
    for (int64_t column = size; column < std::ssize(rows[i]); ++column) {
      Expr& unknown = rows[i][column];
      for (int64_t j = i + 1; j < size; ++j) unknown = fma(-rows[i][j], rows[j][column], unknown);
      unknown = unknown / rows[i][i];
      out.select(0, i).select(0, column - size).store({}, unknown);
    }
  }
  return isRegular;
}

Expr invertInto(Code& code, const View& out, const View& matrix) {
  Matrix rows = rowsOf(matrix);
  for (size_t i = 0; i < rows.size(); ++i) {
    for (size_t j = 0; j < rows.size(); ++j) rows[i].push_back(code.index(i == j ? 1 : 0).to(out.dtype));
  }
  return solveInto(code, out, std::move(rows));
}

View asMatrix(const View& view) {
  return view.rank() == 1 ? view.unsqueeze(1) : view;
}

Expr solveInto(Code& code, const View& out, const View& matrix, const View& sides) {
  Matrix rows = rowsOf(matrix);
  const Matrix known = rowsOf(asMatrix(sides));
  for (size_t i = 0; i < rows.size(); ++i) rows[i].insert(rows[i].end(), known[i].begin(), known[i].end());
  return solveInto(code, asMatrix(out), std::move(rows));
}

void emitDeterminant(Call& call) {
  Matrix rows = rowsOf(call.view(0));
  const View out = call.result();
  out.store({}, eliminate(rows, call.code().index(1).to(out.dtype)));
}

// The sample fails if the matrix is singular, where what autograd gives depends on the release.
void reverseDeterminant(Pullback& back) {
  const View matrix = back.call.view(0), target = *back.target(0);
  if (matrix.numel() <= 1) return back.passOn();
  const View inverse = back.code().scratch(matrix.sizes, matrix.dtype);
  back.code().require(invertInto(back.code(), inverse, transposed(matrix)));
  const Expr scale = back.gradient.load() * back.result().load();
  back.code().forEach(matrix.sizes, kPlain,
                      [&](const Index& index) { target.add(index, scale * inverse.load(index)); });
}

void emitInverse(Call& call) {
  call.code().require(invertInto(call.code(), call.result(), call.view(0)));
}

void reverseInverse(Pullback& back) {
  const View inverse = transposed(back.result()), target = *back.target(0);
  const View partial = back.code().scratch(inverse.sizes, inverse.dtype);
  multiply(back.code(), {partial, back.gradient, inverse, partial}, [](Expr sum, const View&) { return -sum; });
  multiply(back.code(), {target, inverse, partial, target});
}

void emitSolve(Call& call) {
  if (!call.flag("left")) throw Refusal("kernels only solve from the left");
  call.code().require(solveInto(call.code(), call.result(), call.view(0), call.view(1)));
}

void reverseSolve(Pullback& back) {
  const View& gradient = back.gradient;
  solveInto(back.code(), gradient, transposed(back.call.view(0)), gradient);
  back.passOn(1);
  const std::optional<View> matrix = back.target(0);
  if (!matrix) return;
  back.code().compute(gradient, kPlain, [&](const Index& index) { return -gradient.load(index); });
  multiply(back.code(), {*matrix, asMatrix(gradient), transposed(asMatrix(back.result())), *matrix});
}

}  // namespace

Rows matrixRows() {
  constexpr Guard kSquare{Guard::Matrix, "self A input"};
  return {
      {"matmul mm mv bmm", kBilinear | kSlow | kMultiplies, emitProduct, reverseProduct},
      {"dot vdot", kReducesAll | kSlow | kMultiplies, emitProduct, reverseProduct},
      {"linear", kBilinear | kSlow | kMultiplies, emitLinear, reverseLinear},
      {"addmm addmv baddbmm", kSlow, emitAddProduct, reverseAddProduct},
      {"outer", 0, "def outer(a: Tensor, b: Tensor): return a.unsqueeze(1) * b"},
      {"cross linalg_cross", 0, emitCross, reverseCross},
      {"trace", 0, "def trace(x: Tensor): return x.diagonal().sum()"},
      {"linalg_det", kSlow, emitDeterminant, reverseDeterminant},
      {"linalg_inv", kSlow, emitInverse, reverseInverse, kSquare},
      {"linalg_solve", kSlow, emitSolve, reverseSolve, kSquare},
      {"conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d _convolution", kBilinear},
      {"cholesky linalg_cholesky cholesky_inverse inverse linalg_lu_factor linalg_lstsq linalg_eig linalg_eigvals "
       "linalg_eigh linalg_eigvalsh svd linalg_svd linalg_svdvals pinverse linalg_pinv linalg_matrix_rank "
       "linalg_matrix_power matrix_power linalg_cond linalg_matrix_norm",
       0,
       {},
       {},
       kSquare},
  };
}

}  // namespace cfopt::forms

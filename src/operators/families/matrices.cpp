// Products and linear systems of small matrices.

#include "operators/families/families.h"
#include "operators/forms/lines.h"

namespace cfopt::forms {
namespace {

/// Sums that run side by side, to hide the latency of one fused multiply-add behind the others.
constexpr int64_t kAccumulators = 4;
/// A product with no more multiplications than this is straight-line code, so that its operands stay in registers.
constexpr int64_t kUnrolledProducts = 64;

using Finish = c10::function_ref<Expr(Expr sum, const View& addend)>;

/// out[j] = sum over k of vector[k] * matrix[k, j]. `addend` is indexed like `out`.
void multiplyVector(Code& code, const View& out, const View& vector, const View& matrix, const View& addend,
                    Finish finish) {
  const int64_t depth = vector.sizes[0];
  const int64_t width = out.sizes[0];
  const bool isSmall = depth * width <= kUnrolledProducts;
  const auto computeColumns = [&](Expr first, int64_t count) {
    const auto addRow = [&](const Index& k, Exprs sums) {
      const Expr factor = vector.load(k);
      for (int64_t j = 0; j < count; ++j) sums[j] = fma(factor, matrix.load({k[0], first + j}), sums[j]);
      return sums;
    };
    Exprs sums(count, code.literal(arithmeticTypeOf(out.dtype), 0));
    for (int64_t k = 0; isSmall && k < depth; ++k) sums = addRow({code.index(k)}, sums);
    if (!isSmall) sums = code.fold({depth}, count, sums, addRow);
    for (int64_t j = 0; j < count; ++j) out.store({first + j}, finish(sums[j], addend.select(0, first + j)));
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

/// As torch.matmul.
void multiply(Code& code, View out, View left, View right, View addend, Finish finish) {
  addend = withRank(addend, out.rank());
  if (right.rank() == 1) {
    for (View* view : {&right, &out, &addend}) *view = view->unsqueeze(view->rank());
  }
  if (left.rank() == 1) {
    for (View* view : {&left, &out, &addend}) *view = view->unsqueeze(view->rank() - 1);
  }
  if (out.numel() * left.sizes.back() > code.limits().work) throw Refusal("its operands are large enough for ATen");
  const int64_t rank = out.rank();
  const Views operands{out, withRank(left, rank), withRank(right, rank), addend};
  forEachLine(code, operands, {rank - 2, rank - 1}, kPlain, [&](Views matrices) {
    // The accumulators run along the longer side of the result.
    if (matrices[0].sizes[0] > matrices[0].sizes[1]) {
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

void emitProduct(Call& call) {
  const View out = call.result();
  const View left = call.view(0);
  if (left.dtype != out.dtype) throw Refusal("kernels do not take 'out_dtype'");
  multiply(call.code(), out, left, call.view(1), out, [](Expr sum, const View&) { return sum; });
}

void emitLinear(Call& call) {
  const View out = call.result();
  const View input = call.view(0);
  const View weight = call.view(1);
  const bool hasBias = call.has(2);
  if (hasBias && call.raw(2).toTensor().dim() > 1) throw Refusal("kernels only take a bias of one dimension");
  multiply(call.code(), out, input, weight.transpose(0, weight.rank() - 1), hasBias ? call.view(2) : out,
           [&](Expr sum, const View& bias) { return hasBias ? sum + bias.load().to(sum.type()) : sum; });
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
  multiply(call.code(), out, left, call.view(2), addend,
           [&](Expr sum, const View& old) { return ignoresAddend ? sum * alpha : fma(old.load(), beta, sum * alpha); });
}

void emitCross(Call& call) {
  const View out = call.result();
  if (at::isReducedFloatingType(out.dtype)) throw Refusal("ATen rounds each step of it to half precision");
  const View left = call.view(0);
  const int64_t dim = call.has("dim") ? call.dim(out.rank()) : std::ranges::find(left.sizes, 3) - left.sizes.begin();
  forEachLine(call.code(), {out, left, call.view(1)}, {dim}, kPlain, [&](const Views& lines) {
    const auto product = [&](int64_t i, int64_t j) {
      const Expr factor = lines[1].select(0, i % 3).load();
      return factor * lines[2].select(0, j % 3).load();
    };
    for (int64_t i = 0; i < 3; ++i) {
      const Expr forward = product(i + 1, i + 2);
      lines[0].select(0, i).store({}, forward - product(i + 2, i + 1));
    }
  });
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

void solveInto(Code& code, const View& out, Matrix rows) {
  const auto size = static_cast<int64_t>(rows.size());
  eliminate(rows, code.index(1).to(out.dtype));
  for (int64_t i = size - 1; i >= 0; --i) {
    code.require(rows[i][i] != 0);
    for (int64_t column = size; column < std::ssize(rows[i]); ++column) {
      Expr& unknown = rows[i][column];
      for (int64_t j = i + 1; j < size; ++j) unknown = fma(-rows[i][j], rows[j][column], unknown);
      unknown = unknown / rows[i][i];
      out.select(0, i).select(0, column - size).store({}, unknown);
    }
  }
}

void emitDeterminant(Call& call) {
  Matrix rows = rowsOf(call.view(0));
  const View out = call.result();
  out.store({}, eliminate(rows, call.code().index(1).to(out.dtype)));
}

void emitInverse(Call& call) {
  Matrix rows = rowsOf(call.view(0));
  const View out = call.result();
  for (size_t i = 0; i < rows.size(); ++i) {
    for (size_t j = 0; j < rows.size(); ++j) rows[i].push_back(call.code().index(i == j ? 1 : 0).to(out.dtype));
  }
  solveInto(call.code(), out, std::move(rows));
}

void emitSolve(Call& call) {
  if (!call.flag("left")) throw Refusal("kernels only solve from the left");
  Matrix rows = rowsOf(call.view(0));
  const auto asMatrix = [](const View& view) { return view.rank() == 1 ? view.unsqueeze(1) : view; };
  const View out = asMatrix(call.result());
  const Matrix known = rowsOf(asMatrix(call.view(1)));
  for (size_t i = 0; i < rows.size(); ++i) rows[i].insert(rows[i].end(), known[i].begin(), known[i].end());
  solveInto(call.code(), out, std::move(rows));
}

}  // namespace

Rows matrixRows() {
  constexpr Guard kSquare{Guard::Matrix, "self A input"};
  return {
      {"matmul mm mv bmm", kBilinear, emitProduct},
      {"dot vdot", kReducesAll, emitProduct},
      {"linear", kBilinear, emitLinear},
      {"addmm addmv baddbmm", 0, emitAddProduct},
      {"outer", 0, "def outer(a: Tensor, b: Tensor): return a.unsqueeze(1) * b"},
      {"cross linalg_cross", 0, emitCross},
      {"trace", 0, "def trace(x: Tensor): return x.diagonal().sum()"},
      {"linalg_det", 0, emitDeterminant},
      {"linalg_inv", 0, emitInverse, kSquare},
      {"linalg_solve", 0, emitSolve, kSquare},
      {"conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d _convolution", kBilinear},
      {"cholesky linalg_cholesky cholesky_inverse inverse linalg_lu_factor linalg_lstsq linalg_eig linalg_eigvals "
       "linalg_eigh linalg_eigvalsh svd linalg_svd linalg_svdvals pinverse linalg_pinv linalg_matrix_rank "
       "linalg_matrix_power matrix_power linalg_cond linalg_matrix_norm",
       0,
       {},
       kSquare},
  };
}

}  // namespace cfopt::forms

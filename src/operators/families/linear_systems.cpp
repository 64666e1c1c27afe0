// Determinants, inverses and solutions, for small matrices.
#include "operators/families/families.h"
#include "operators/forms/products.h"

namespace cfopt::forms {
namespace {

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

Rows linearSystemRows() {
  constexpr Guard kSquare{Guard::Matrix, "self A input"};
  return {
      {"linalg_det", kSlow, emitDeterminant, reverseDeterminant},
      {"linalg_inv", kSlow, emitInverse, reverseInverse, kSquare},
      {"linalg_solve", kSlow, emitSolve, reverseSolve, kSquare},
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

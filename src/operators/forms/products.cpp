#include "operators/forms/products.h"

#include "operators/forms/lines.h"

namespace cfopt::forms {
namespace {

/// The columns of an outer product whose factors stay in registers while it goes down the rows.
constexpr int64_t kStripColumns = 8;
/// The rows whose factors and sums both stay in registers while a product with a vector goes back.
constexpr int64_t kStripRowsBack = 4;
/// A side of a result that is shorter than this is not worth running along.
constexpr int64_t kShortestRun = 4;
/// A product with no more multiplications than this is straight-line code, so that its operands stay in registers.
constexpr int64_t kUnrolledProducts = 64;

/// Calls `visit` with the first column and the width of each strip. The last may be narrower.
void forEachStrip(Code& code, int64_t columns, int64_t width, int64_t weightOfColumn,
                  c10::function_ref<void(Expr first, int64_t count)> visit) {
  if (columns > code.limits().widestInStrips) width = 1;
  const int64_t strips = columns / width;
  code.forEach({strips}, weightOfColumn * width, [&](const Index& i) { visit(i[0] * width, width); });
  if (columns % width != 0) visit(code.index(strips * width), columns % width);
}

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
    const auto term = [&](const Index& k) { return vector.load(k) * matrix.load({k[0], first}); };
    if (!isSmall && width == 1) sums[0] = reduce(code, {depth}, kPlain, Op::Add, sums[0], term);
    if (!isSmall && width > 1) sums = code.fold({depth}, count, sums, addRow);
    for (int64_t j = 0; j < count; ++j) {
      const Expr sum = finish ? finish(sums[j], addend.select(0, first + j)) : sums[j];
      finish || startsFromOut ? out.store({first + j}, sum) : out.add({first + j}, sum);
    }
  };
  if (isSmall) return computeColumns(code.index(0), width);
  forEachStrip(code, width, depth > 1 ? code.limits().accumulators : 1, depth, computeColumns);
}

/// Both gradients of `vector @ matrix` in one walk, so that the stores of one overlap the sums of the other.
void multiplyVectorBack(Code& code, const View& gradient, const View& vector, const View& matrix,
                        const View& vectorTarget, const View& matrixTarget) {
  const auto computeRows = [&](Expr first, int64_t count) {
    Exprs factors;
    for (int64_t i = 0; i < count; ++i) factors.push_back(vector.load({first + i}));
    const auto addColumn = [&](const Index& j, Exprs sums) {
      const Expr term = gradient.load(j);
      for (int64_t i = 0; i < count; ++i) {
        const Index at{first + i, j[0]};
        sums[i] = fma(term, matrix.load(at), sums[i]);
        matrixTarget.store(at, matrixTarget.isSum() ? factors[i] * term : fma(factors[i], term, matrixTarget.load(at)));
      }
      return sums;
    };
    const Exprs zeros(count, code.literal(arithmeticTypeOf(gradient.dtype), -0.0));
    const Exprs sums = code.fold({matrix.sizes[1]}, 2 * count, zeros, addColumn);
    for (int64_t i = 0; i < count; ++i) vectorTarget.add({first + i}, sums[i]);
  };
  forEachStrip(code, matrix.sizes[0], kStripRowsBack, 2 * matrix.sizes[1], computeRows);
}

View withRank(View view, int64_t rank) {
  while (view.rank() < rank) view = view.unsqueeze(0);
  return view;
}

}  // namespace

Product::Product(View result, View first, View second, View added)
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

View transposed(const View& matrices) {
  return matrices.transpose(matrices.rank() - 2, matrices.rank() - 1);
}

void multiply(Code& code, const Product& product, Finish finish) {
  const int64_t depth = product.left.sizes.back();
  const bool isOfVectors =
      product.out.numel() == 1 || (depth == 1 && std::min(product.left.numel(), product.right.numel()) == 1);
  if (!isOfVectors && product.out.numel() * depth > code.limits().work)
    throw Refusal("its operands are large enough for ATen");
  const int64_t rank = product.out.rank();
  const Views operands{product.out, product.left, product.right, product.addend};
  forEachLine(code, operands, {rank - 2, rank - 1}, kPlain, [&](Views matrices) {
    // The accumulators run along the longer side of the result. A matrix that is added to is walked as it lies.
    const View& out = matrices[0];
    const bool followsMemory = !finish && std::min(out.sizes[0], out.sizes[1]) >= kShortestRun;
    if (followsMemory ? out.strides[0] < out.strides[1] : out.sizes[0] > out.sizes[1]) {
      for (View& matrix : matrices) matrix = matrix.transpose(0, 1);
      std::swap(matrices[1], matrices[2]);
    }
    const auto computeColumns = [&](Expr first, int64_t count) {
      const auto columnsOf = [&](const View& matrix) { return matrix.narrow(1, first, count); };
      const View right = columnsOf(matrices[2]);
      const int64_t weight = right.numel() * kUnrolledWeight / kUnrolledProducts;
      code.forEach({matrices[0].sizes[0]}, weight, [&](const Index& row) {
        multiplyVector(code, columnsOf(matrices[0]).select(0, row[0]), matrices[1].select(0, row[0]), right,
                       columnsOf(matrices[3]).select(0, row[0]), finish);
      });
    };
    const int64_t rows = matrices[0].sizes[0], columns = matrices[0].sizes[1];
    const bool isOuter = matrices[2].sizes[0] == 1 && rows >= kShortestRun;
    isOuter ? forEachStrip(code, columns, kStripColumns, rows, computeColumns) : computeColumns(code.index(0), columns);
  });
}

void multiplyBack(Code& code, const View& gradient, const View& left, const View& right,
                  const std::optional<View>& leftTarget, const std::optional<View>& rightTarget) {
  if (leftTarget && rightTarget && left.rank() + right.rank() == 3 &&
      std::max(left.numel(), right.numel()) > kUnrolledProducts) {
    return left.rank() == 1
               ? multiplyVectorBack(code, gradient, left, right, *leftTarget, *rightTarget)
               : multiplyVectorBack(code, gradient, right, transposed(left), *rightTarget, transposed(*leftTarget));
  }
  const Product values(gradient, left, right, gradient);
  const Product targets(gradient, leftTarget.value_or(left), rightTarget.value_or(right), gradient);
  if (leftTarget) multiply(code, {targets.left, values.out, transposed(values.right), targets.left});
  if (rightTarget) multiply(code, {targets.right, transposed(values.left), values.out, targets.right});
}

}  // namespace cfopt::forms

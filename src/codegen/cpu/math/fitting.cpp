#include "codegen/cpu/math/fitting.h"

#include <cmath>
#include <numbers>

namespace cfopt::codegen::math {
namespace {

constexpr int kSeriesTerms = 64;
// From here on, even and odd powers are summed side by side, which halves the wait for one more product.
constexpr int kFewestTermsToSplit = 7;

std::vector<long double> interpolate(const Function& function, long double low, long double high, int terms) {
  std::vector<long double> nodes, differences;
  for (int i = 0; i < terms; ++i) {
    const long double angle = std::numbers::pi_v<long double> * (2 * i + 1) / (2 * terms);
    nodes.push_back((low + high) / 2 - (high - low) / 2 * std::cos(angle));
    differences.push_back(function(nodes.back()));
  }
  for (int order = 1; order < terms; ++order) {
    for (int i = terms - 1; i >= order; --i) {
      differences[i] = (differences[i] - differences[i - 1]) / (nodes[i] - nodes[i - order]);
    }
  }
  // From Newton's form to powers of x.
  for (int i = terms - 2; i >= 0; --i) {
    for (int j = i; j < terms - 1; ++j) differences[j] -= nodes[i] * differences[j + 1];
  }
  return differences;
}

/// The sum of coefficients[first + k * step] * x^k.
Expr horner(Expr x, const std::vector<long double>& coefficients, int first, int step) {
  int position = first + (static_cast<int>(coefficients.size()) - 1 - first) / step * step;
  Expr sum = x.constant(coefficients[position]);
  while ((position -= step) >= first) sum = fma(sum, x, coefficients[position]);
  return sum;
}

}  // namespace

Expr clamp(Expr x, long double low, long double high) {
  return min(max(x, low), high);
}

long double roundingShift(Expr like) {
  return std::ldexp(1.5L, like.fractionBits());
}

Expr unless(Expr rare, const std::function<Expr()>& exact, Expr usual) {
  kernel::Builder& builder = rare.builder();
  builder.beginIf(rare.value());
  builder.beginElse({exact().value()});
  return {builder, builder.endIf({usual.value()})[0]};
}

Function series(const std::function<long double(int)>& coefficient) {
  std::vector<long double> coefficients(kSeriesTerms);
  for (int k = 0; k < kSeriesTerms; ++k) coefficients[k] = coefficient(k);
  return [coefficients](long double x) {
    long double sum = 0;
    for (int k = kSeriesTerms - 1; k >= 0; --k) sum = sum * x + coefficients[k];
    return sum;
  };
}

long double factorial(int n) {
  long double product = 1;
  for (int factor = 2; factor <= n; ++factor) product *= factor;
  return product;
}

Expr polynomial(Expr x, const Function& function, long double low, long double high, int terms) {
  const std::vector<long double> coefficients = interpolate(function, low, high, terms);
  if (terms < kFewestTermsToSplit) return horner(x, coefficients, 0, 1);
  const Expr square = x * x, odd = horner(square, coefficients, 1, 2), even = horner(square, coefficients, 2, 2);
  return fma(fma(even, x, odd), x, coefficients[0]);
}

}  // namespace cfopt::codegen::math

#include <cmath>
#include <numbers>

#include "codegen/cpu/math/functions.h"

namespace cfopt::codegen::math {
namespace {

constexpr long double kLn2 = std::numbers::ln2_v<long double>;
constexpr long double kLog2E = std::numbers::log2e_v<long double>;
constexpr long double kRoot2 = std::numbers::sqrt2_v<long double>;
constexpr long double kInfinity = HUGE_VALL;
constexpr long double kLargestSquare = 0.0295;  // Of f / (2 + f), for 1 + f within a factor of root 2 from 1.

/// A number to twice the precision.
struct Sum {
  Expr high, low;
};

/// Exact if `larger` is zero, or is not smaller in magnitude.
Sum addExactly(Expr larger, Expr smaller) {
  const Expr high = larger + smaller;
  return {high, (larger - high) + smaller};
}

Sum multiply(Sum a, long double factor) {
  const Expr high = a.high * factor;
  return {high, fma(a.low, factor, fma(a.high, a.high.remainderOf(factor), fma(a.high, factor, -high)))};
}

/// ln 2 less its rounded value, which for F64 takes more digits than a long double has.
long double lowPartOfLn2(Expr like) {
  return like.by(like.remainderOf(kLn2), 0x1.abc9e3b39803fp-56L);
}

/// An integer n, and 2^n as two factors, so that denormal and infinite results round as they should.
struct PowerOfTwo {
  /// n is the nearest to x * factor.
  PowerOfTwo(Expr x, long double factor) {
    const long double shift = roundingShift(x);
    const Expr shifted = fma(x, factor, shift + 2 * x.bias());
    n = shifted - (shift + 2 * x.bias());
    const Expr half = fma(n, 0.5, shift + x.bias()).bitcast();
    first = (half << x.fractionBits()).bitcast();
    second = ((shifted.bitcast() - half) << x.fractionBits()).bitcast();
  }
  Expr scale(Expr x) const { return x * first * second; }

  Expr n, first, second;
};

/// (e^r - 1 - r) / r^2, for |r| up to half of ln 2.
Expr expTail(Expr r, int extraTerms = 0) {
  return polynomial(r, series([](int k) { return 1 / factorial(k + 2); }), -0.347, 0.347, r.by(5, 10) + extraTerms);
}

Expr clampForExp(Expr x) {
  return clamp(x, x.by(-105, -750), x.by(90, 711));
}

Expr lessMultipleOfLn2(Expr x, Expr n) {
  return fma(n, -lowPartOfLn2(x), fma(n, -kLn2, x));
}

long double leastNormal(Expr like) {
  return std::ldexp(1.0L, 1 - like.bias());
}

Expr isPositiveDenormal(Expr x) {
  return (x > 0) & (x < leastNormal(x));
}

/// A positive, normal x as 2^exponent * (1 + fraction), with 1 + fraction within a factor of root 2 from 1.
struct Decomposed {
  explicit Decomposed(Expr x) {
    const int bits = x.fractionBits();
    const Expr moved = x.bitcast() - x.constant(kRoot2 / 2).bitcast();
    fraction = (x.bitcast() - (moved & -std::ldexp(1.0L, bits))).bitcast() - 1;
    if (!x.isDouble()) {
      exponent = (moved >> bits).to(kernel::Type::F32);
      return;
    }
    // AVX2 neither converts an I64 nor shifts its sign in.
    const Expr field = ((moved + x.constant(1).bitcast()) >> bits) & (2 * x.bias() + 1);
    const long double shift = roundingShift(x);
    exponent = (field | x.constant(shift).bitcast()).bitcast() - (shift + x.bias());
  }

  Expr exponent, fraction;
};

/// log(1 + f) - f.
Expr logTail(Expr f) {
  if (!f.isDouble()) {
    const Function tail = series([](int k) { return (k % 2 == 0 ? -1.0L : 1.0L) / (k + 2); });
    return f * f * polynomial(f, tail, kRoot2 / 2 - 1, kRoot2 - 1, 9);
  }
  const Expr s = f / (f + 2), z = s * s;
  return s * fma(z, polynomial(z, series([](int k) { return 2.0L / (2 * k + 3); }), 0, kLargestSquare, 7), -f);
}

/// `result` for a positive and normal x, and else what any logarithm gives. `op` is needed if x may be denormal.
Expr withLogLimits(std::optional<Op> op, Expr x, Expr result) {
  const auto atLimits = [&] {
    const Expr limit = select(x < 0, NAN, select(x == 0, -kInfinity, x));
    return op ? unless(isPositiveDenormal(x), [&] { return apply(*op, x); }, limit) : limit;
  };
  // Moved so that infinity wraps to the lowest integer, the bits of those x are the highest.
  const Expr move = x.constant(leastNormal(x)).bitcast();
  return unless(x.bitcast() + move < move + move, atLimits, result);
}

/// The series 2s + 2s^3/3 + ... in s = f / (2 + f), with its first two terms to twice the precision.
Sum preciseLog(Expr x) {
  const Decomposed parts(x);
  const Expr f = parts.fraction, e = parts.exponent;
  const Sum divisor = addExactly(x.constant(2), f);
  const Expr s = f / divisor.high, z = s * s, cube = s * z;
  const Expr twiceLowOfS = fma(-s, divisor.low, fma(-s, divisor.high, f)) * (1 - s);
  const Sum cubic = multiply({cube, fma(s, fma(s, s, -z), fma(s, z, -cube))}, 2.0L / 3);
  const Expr higher = polynomial(z, series([](int k) { return 2.0L / (2 * k + 5); }), 0, kLargestSquare, x.by(3, 7));
  const Expr whole = e * kLn2, lowOfWhole = fma(e, lowPartOfLn2(x), fma(e, kLn2, -whole));
  const Sum linear = addExactly(whole, s + s), total = addExactly(linear.high, cubic.high);
  const Expr small = (lowOfWhole + cubic.low) + fma(twiceLowOfS, z, twiceLowOfS) + (linear.low + total.low);
  return addExactly(total.high, fma(cube * z, higher, small));
}

Expr preciseExp(Sum x) {
  const Expr high = clampForExp(x.high);
  const PowerOfTwo power(high, kLog2E);
  const Expr low = select(high == x.high, x.low, 0);
  const Sum r = addExactly(fma(power.n, -kLn2, high), fma(power.n, -lowPartOfLn2(high), low));
  const Sum linear = addExactly(high.constant(1), r.high);
  return power.scale(linear.high + (linear.low + fma(r.high * r.high, expTail(r.high, 1), r.low)));
}

}  // namespace

Expr exp(Expr x) {
  x = clampForExp(x);
  const PowerOfTwo power(x, kLog2E);
  const Expr r = lessMultipleOfLn2(x, power.n);
  return power.scale(fma(fma(expTail(r), r, 1), r, 1));
}

Expr exp2(Expr x) {
  x = clamp(x, x.by(-152, -1080), x.by(129, 1025));
  const PowerOfTwo power(x, 1);
  const Expr r = x - power.n;
  const Function tail = series([](int k) { return std::pow(kLn2, k + 1) / factorial(k + 1); });
  return power.scale(fma(polynomial(r, tail, -0.5, 0.5, x.by(6, 12)), r, 1));
}

Expr expm1(Expr x) {
  const Expr bounded = clamp(x, -40, x.by(90, 711));
  const PowerOfTwo power(bounded, kLog2E);
  const Expr r = lessMultipleOfLn2(bounded, power.n), small = fma(r * r, expTail(r, 1), r);
  const Expr scale = power.first * power.second;
  return select(power.n > 64, power.scale(small + 1), copySign(fma(small, scale, scale - 1), x));
}

Expr log(Expr x) {
  const Decomposed parts(x);
  const Expr e = parts.exponent, f = parts.fraction;
  return withLogLimits(Op::Log, x, fma(e, kLn2, f + fma(e, lowPartOfLn2(x), logTail(f))));
}

Expr log2(Expr x) {
  const Decomposed parts(x);
  const Expr f = parts.fraction;
  return withLogLimits(Op::Log2, x,
                       parts.exponent + fma(f, kLog2E, fma(f, x.remainderOf(kLog2E), logTail(f) * kLog2E)));
}

// Precise enough that a power of ten gives an integer.
Expr log10(Expr x) {
  const Sum result = multiply(preciseLog(x), std::numbers::log10e_v<long double>);
  return withLogLimits(Op::Log10, x, result.high + result.low);
}

Expr log1p(Expr x) {
  const Expr sum = x + 1, lost = (x - (sum - 1)) / sum;
  const Decomposed parts(sum);
  const Expr e = parts.exponent, f = parts.fraction;
  const Expr result = fma(e, kLn2, f + (fma(e, lowPartOfLn2(x), lost) + logTail(f)));
  return withLogLimits(std::nullopt, sum, copySign(result, x));
}

Expr pow(Expr x, Expr y) {
  const Expr size = abs(x);
  const Sum logarithm = preciseLog(size);
  const Expr high = logarithm.high * y;
  const Expr ofPositive = preciseExp({high, fma(logarithm.low, y, fma(logarithm.high, y, -high))});
  const Expr ofZero = select(y < 0, kInfinity, select(y > 0, 0, x.constant(1)));
  const Expr magnitude = select(x == 0, ofZero, ofPositive);
  const Expr isWhole = trunc(y) == y, half = y * 0.5;
  const Expr isOdd = isWhole & !(trunc(half) == half);
  const Expr result = select((x < 0) & !isWhole, NAN, select(isOdd, copySign(magnitude, x), magnitude));
  return unless(!(size + abs(y) < kInfinity) | isPositiveDenormal(size), [&] { return apply(Op::Pow, x, y); }, result);
}

Expr sinh(Expr x) {
  const Expr size = abs(x), grown = expm1(size);
  return unless(
      size > x.by(88, 709), [&] { return apply(Op::Sinh, x); }, copySign((grown + grown / (grown + 1)) * 0.5, x));
}

Expr cosh(Expr x) {
  const Expr size = abs(x), grown = exp(size);
  return unless(size > x.by(88, 709), [&] { return apply(Op::Cosh, x); }, fma(grown, 0.5, 0.5 / grown));
}

Expr tanh(Expr x) {
  const Expr twice = min(abs(x), 20) * 2;
  const long double shift = roundingShift(x) + x.bias();
  const Expr shifted = fma(twice, kLog2E, shift), scale = (shifted.bitcast() << x.fractionBits()).bitcast();
  const Expr r = lessMultipleOfLn2(twice, shifted - shift);
  const Expr grown = fma(fma(r * r, expTail(r, 1), r), scale, scale - 1);
  return copySign(grown / (grown + 2), x);
}

Expr asinh(Expr x) {
  const Expr size = abs(x), square = x * x;
  const Expr result = copySign(log1p(size + square / (1 + sqrt(square + 1))), x);
  return unless(size > 1e18, [&] { return apply(Op::Asinh, x); }, result);
}

Expr acosh(Expr x) {
  const Expr excess = x - 1;
  const Expr result = select(x < 1, NAN, log1p(excess + sqrt(fma(excess, excess, excess + excess))));
  return unless(x > 1e18, [&] { return apply(Op::Acosh, x); }, result);
}

Expr atanh(Expr x) {
  const Expr size = abs(x);
  return select(size > 1, NAN, copySign(log1p((size + size) / (1 - size)) * 0.5, x));
}

Expr erf(Expr x) {
  const long double saturated = x.by(4, 6);
  const Expr size = min(abs(x), saturated), square = size * size;
  const Function nearZero = series([](int k) {
    const long double term = 2 * std::numbers::inv_sqrtpi_v<long double> / (factorial(k) * (2 * k + 1));
    return k == 0 ? term - 1 : (k % 2 == 0 ? term : -term);
  });
  const Expr small = fma(polynomial(square, nearZero, 0, 1, x.by(7, 13)), size, size);
  // Beyond 1, erfc(x) * e^(x^2) is nearly a straight line in 1 / (1 + x).
  const Function scaledComplement = [](long double t) {
    const long double argument = 1 / (t + 0.5L) - 1;
    return std::erfc(argument) * std::exp(argument * argument);
  };
  const Expr scaled = polynomial(1 / (size + 1) - 0.5, scaledComplement, 1 / (1 + saturated) - 0.5, 0, x.by(7, 18));
  return copySign(select(size < 1, small, fma(-exp(-square), scaled, 1)), x);
}

}  // namespace cfopt::codegen::math

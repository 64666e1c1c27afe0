#include <array>
#include <cmath>
#include <numbers>

#include "codegen/cpu/math/functions.h"

namespace cfopt::codegen::math {
namespace {

constexpr long double kPi = std::numbers::pi_v<long double>;

/// Three numbers of the type of `like` whose sum is a right angle.
std::array<long double, 3> rightAngleParts(Expr like) {
  constexpr std::array kDoubles{0x1.921fb54442d18p0L, 0x1.1a62633145c07p-54L, -0x1.f1976b7ed8fbcp-110L};
  if (like.isDouble()) return kDoubles;
  const long double rest = like.remainderOf(kDoubles[0]) + kDoubles[1];
  return {kDoubles[0], rest, like.remainderOf(rest)};
}

/// |x| as a count of right angles and a small rest.
struct Quadrant {
  explicit Quadrant(Expr angle) : x(angle) {
    const Expr size = abs(x), shifted = fma(size, 2 / kPi, roundingShift(x)), n = shifted - roundingShift(x);
    count = shifted.bitcast();
    isEven = (count & 1) == 0;
    Expr r = size;
    for (const long double part : rightAngleParts(x)) r = fma(n, -part, r);
    const Expr z = r * r;
    constexpr long double kLargestRestSquared = 0.625;
    const Function sineTail = series([](int k) { return (k % 2 == 0 ? -1 : 1) / factorial(2 * k + 3); });
    const Function cosineTail = series([](int k) { return (k % 2 == 0 ? 1 : -1) / factorial(2 * k + 4); });
    sine = fma(r * z, polynomial(z, sineTail, 0, kLargestRestSquared, x.by(3, 6)), r);
    cosine = fma(fma(polynomial(z, cosineTail, 0, kLargestRestSquared, x.by(3, 6)), z, -0.5), z, 1);
  }

  /// Moves the bit of `turns` that counts half turns to where the sign is.
  Expr halfTurnSign(Expr turns) const { return turns << x.by(30, 62); }

  /// `result`, negated where `sign` is negative.
  Expr withSign(Expr result, Expr sign) const {
    return (result.bitcast() ^ (sign & x.constant(-0.0L).bitcast())).bitcast();
  }
  /// Three parts of a right angle are too few for a huge angle.
  Expr isHuge() const { return abs(x) > x.by(5e4, 1e12); }

  Expr x, count, isEven, sine, cosine;
};

/// For 0 <= x <= 1.
Expr smallAtan(Expr x) {
  const Function nearZero = series([](int k) { return (k % 2 == 0 ? -1.0L : 1.0L) / (2 * k + 3); });
  const Function tail = [&](long double z) {
    return z < 0.4L ? nearZero(z) : (std::atan(std::sqrt(z)) / std::sqrt(z) - 1) / z;
  };
  const Expr z = x * x;
  return fma(x * z, polynomial(z, tail, 0, 1, x.by(9, 21)), x);
}

Expr subtractFrom(long double angle, Expr x) {
  return angle - (x - x.remainderOf(angle));
}

/// asin(|x|) up to one half, and beyond that half of acos(|x|).
Expr smallAsin(Expr x) {
  const Function tail = series([](int k) {
    return factorial(2 * k + 2) / (std::pow(4.0L, k + 1) * factorial(k + 1) * factorial(k + 1) * (2 * k + 3));
  });
  const Expr size = abs(x), isLarge = size > 0.5;
  const Expr z = select(isLarge, fma(size, -0.5, 0.5), x * x), root = select(isLarge, sqrt(z), size);
  return fma(root * z, polynomial(z, tail, 0, 0.25, x.by(5, 13)), root);
}

}  // namespace

std::pair<Expr, Expr> sinAndCos(Expr x) {
  const Quadrant q(x);
  const Expr sine = q.withSign(select(q.isEven, q.sine, q.cosine), q.halfTurnSign(q.count) ^ x.bitcast());
  const Expr cosine = q.withSign(select(q.isEven, q.cosine, q.sine), q.halfTurnSign(q.count + 1));
  kernel::Builder& builder = x.builder();
  builder.beginIf(q.isHuge().value());
  builder.beginElse({apply(Op::Sin, x).value(), apply(Op::Cos, x).value()});
  const std::vector<kernel::Value> both = builder.endIf({sine.value(), cosine.value()});
  return {{builder, both[0]}, {builder, both[1]}};
}

Expr tan(Expr x) {
  const Quadrant q(x);
  const Expr ratio = select(q.isEven, q.sine, -q.cosine) / select(q.isEven, q.cosine, q.sine);
  return unless(q.isHuge(), [&] { return apply(Op::Tan, x); }, q.withSign(ratio, x.bitcast()));
}

Expr asin(Expr x) {
  const Expr angle = smallAsin(x);
  return copySign(select(abs(x) > 0.5, subtractFrom(kPi / 2, angle + angle), angle), x);
}

Expr acos(Expr x) {
  const Expr angle = smallAsin(x), twice = angle + angle;
  return select(abs(x) > 0.5, select(x < 0, subtractFrom(kPi, twice), twice),
                subtractFrom(kPi / 2, copySign(angle, x)));
}

Expr atan(Expr x) {
  const Expr size = abs(x), isLarge = size > 1, angle = smallAtan(select(isLarge, 1 / size, size));
  return copySign(select(isLarge, subtractFrom(kPi / 2, angle), angle), x);
}

Expr atan2(Expr y, Expr x) {
  const Expr rise = abs(y), run = abs(x), isSteep = rise > run;
  const Expr ratio = select(isSteep, run, rise) / select(isSteep, rise, run);
  // Two zeros or two infinities have no ratio.
  const Expr angle = smallAtan(select(rise == run, select(rise == 0, rise, 1), ratio));
  const Expr acute = select(isSteep, subtractFrom(kPi / 2, angle), angle);
  return copySign(select(x.bitcast() < 0, subtractFrom(kPi, acute), acute), y);
}

Expr hypot(Expr x, Expr y) {
  const Expr sum = abs(x) + abs(y);
  const long double limit = x.by(1e15, 1e140);
  const Expr isExtreme = (!(sum < limit)) | ((sum < 1 / limit) & (sum > 0));
  return unless(isExtreme, [&] { return apply(Op::Hypot, x, y); }, sqrt(fma(x, x, y * y)));
}

}  // namespace cfopt::codegen::math

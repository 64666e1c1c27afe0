// Measures the math functions against the C library's long double ones. The bounds here are those in docs/kernels.md.
#include <gtest/gtest.h>

#include <fmt/format.h>
#include <bit>
#include <cmath>
#include <numbers>
#include <random>

#include "../kernel/interpreter.h"
#include "kernel/builder.h"
#include "run_on_cpu.h"

namespace cfopt::testing {
namespace {

using kernel::Op;

constexpr int kArgumentsOfEachKind = 20'000;

const std::map<Op, double> kBounds{
    {Op::Exp, 1},     {Op::Exp2, 1},   {Op::Log, 1},     {Op::Log10, 1},   {Op::Log2, 1.5},
    {Op::Log1p, 1.5}, {Op::Pow, 2},    {Op::Hypot, 1.5}, {Op::Sin, 1.5},   {Op::Cos, 1.5},
    {Op::Acos, 1.5},  {Op::Erf, 1.5},  {Op::Expm1, 2},   {Op::Atan, 2},    {Op::Atan2, 2},
    {Op::Cosh, 2},    {Op::Asinh, 2},  {Op::Atanh, 2},   {Op::Acosh, 2.5}, {Op::Asin, 2.5},
    {Op::Sinh, 2.5},  {Op::Tanh, 2.5}, {Op::Tan, 3},     {Op::Erfc, 8},    {Op::Lgamma, 8}};

template <class T>
using Arguments = std::vector<std::pair<T, T>>;

template <class T>
std::vector<T> compute(Op op, const Arguments<T>& arguments) {
  const auto storage = sizeof(T) == 4 ? kernel::Storage::F32 : kernel::Storage::F64;
  kernel::Builder build;
  const int input = build.addBuffer({kernel::Buffer::Role::Input, storage, 2, 2});
  const int output = build.addBuffer({kernel::Buffer::Role::Output, storage, 1, 1});
  const auto offset = [&](int position) { return build.integer(kernel::Type::I64, position); };
  const kernel::Value a = build.load(input, offset(0)), b = build.load(input, offset(1));
  build.store(output, offset(0), arityOf(op) == 1 ? build.apply(op, a) : build.apply(op, a, b));
  const kernel::Kernel kernel = std::move(build).finish();

  Batch batch(kernel, std::ssize(arguments));
  for (int64_t i = 0; i < batch.samples; ++i) std::tie(batch.at<T>(0, i, 0), batch.at<T>(0, i, 1)) = arguments[i];
  runOnCpu(kernel, batch);
  return {&batch.at<T>(1, 0), &batch.at<T>(1, 0) + batch.samples};
}

template <class T>
Arguments<T> hardArguments() {
  using Limits = std::numeric_limits<T>;
  std::vector<T> special{Limits::quiet_NaN()};
  for (const T size :
       {T(0), T(0.5), T(1), T(2), T(3), Limits::denorm_min(), Limits::min(), Limits::max(), Limits::infinity()}) {
    special.insert(special.end(), {size, -size});
  }
  Arguments<T> arguments;
  for (const T a : special) {
    for (const T b : special) arguments.emplace_back(a, b);
  }
  std::mt19937_64 engine(sizeof(T));  // NOLINT(bugprone-random-generator-seed): the test must repeat.
  const auto within = [&](double limit) { return std::uniform_real_distribution(-limit, limit)(engine); };
  const auto anyBits = [&] {
    return std::bit_cast<T>(static_cast<std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>>(engine()));
  };
  for (int i = 0; i < kArgumentsOfEachKind; ++i) {
    arguments.emplace_back(anyBits(), anyBits());
    arguments.emplace_back(within(1), within(1));
    arguments.emplace_back(within(8), std::round(within(30)));
    arguments.emplace_back(within(sizeof(T) == 4 ? 110 : 760), within(20));
    arguments.emplace_back(1 + within(0.45), within(sizeof(T) == 4 ? 250 : 2000));
    arguments.emplace_back(std::exp2(within(45)), within(3));
    arguments.emplace_back(std::round(std::exp2(20 + within(20))) * std::numbers::pi_v<long double> / 2, within(1));
  }
  return arguments;
}

template <class T>
double errorInLastPlaces(T actual, long double exact) {
  const auto rounded = static_cast<T>(exact);
  if (std::isnan(rounded) || std::isnan(actual)) return std::isnan(rounded) == std::isnan(actual) ? 0 : HUGE_VAL;
  if (std::signbit(rounded) != std::signbit(actual)) return HUGE_VAL;
  if (std::isinf(rounded) || exact == 0) return rounded == actual ? 0 : HUGE_VAL;
  const int exponent = std::max(std::ilogb(exact), std::numeric_limits<T>::min_exponent - 1);
  return static_cast<double>(std::ldexp(std::abs(actual - exact), std::numeric_limits<T>::digits - 1 - exponent));
}

template <class T>
class Math : public ::testing::Test {};
using Precisions = ::testing::Types<float, double>;
TYPED_TEST_SUITE(Math, Precisions);

TYPED_TEST(Math, StaysWithinItsBounds) {
  const Arguments<TypeParam> arguments = hardArguments<TypeParam>();
  for (const auto& [op, bound] : kBounds) {
    const std::vector<TypeParam> results = compute(op, arguments);
    std::pair<double, size_t> worst;
    for (size_t i = 0; i < arguments.size(); ++i) {
      worst = std::max(worst,
                       {errorInLastPlaces(results[i], exactFunction(op, arguments[i].first, arguments[i].second)), i});
    }
    const auto [a, b] = arguments[worst.second];
    this->RecordProperty(std::string(nameOf(op)), fmt::format("{:.2f}", worst.first));
    EXPECT_LE(worst.first, bound) << fmt::format("{}({}, {}) = {}", nameOf(op), a, b, results[worst.second]);
  }
}

// Programs compare such results with ==, or take their floor.
TYPED_TEST(Math, IsExactWhereTheAnswerIsAnInteger) {
  Arguments<TypeParam> powers, exponents, twos, tens;
  std::vector<TypeParam> expected, counts;
  for (int base = -40; base <= 40; ++base) {
    int64_t power = 1;
    for (int exponent = 0; exponent < 24 && std::abs(power) < 1 << 24; ++exponent, power *= base) {
      powers.emplace_back(base, exponent);
      expected.push_back(power);
    }
  }
  EXPECT_EQ(compute(Op::Pow, powers), expected);
  expected.clear();
  for (int exponent = 0; exponent <= 10; ++exponent) {
    exponents.emplace_back(exponent, 0);
    twos.emplace_back(1 << exponent, 0);
    tens.emplace_back(std::pow(10.0, exponent), 0);
    counts.push_back(exponent);
    expected.push_back(1 << exponent);
  }
  EXPECT_EQ(compute(Op::Exp2, exponents), expected);
  EXPECT_EQ(compute(Op::Log2, twos), counts);
  EXPECT_EQ(compute(Op::Log10, tens), counts);
  for (const Op op : {Op::Exp, Op::Cos, Op::Cosh}) EXPECT_EQ(compute<TypeParam>(op, {{0, 0}})[0], 1);
  for (const Op op : {Op::Tanh, Op::Erf}) EXPECT_EQ(compute<TypeParam>(op, {{30, 0}})[0], 1);
}

}  // namespace
}  // namespace cfopt::testing

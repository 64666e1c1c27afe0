// Sums, norms and scans. Their terms may be added in another order than ATen's.

#include <ATen/OpMathType.h>

#include "operators/families/families.h"
#include "operators/forms/lines.h"

namespace cfopt::forms {
namespace {

KernelForm reduction(std::function<Expr(const Line&)> formula, int64_t weight = kPlain) {
  return [=, formula = std::move(formula)](Call& call) {
    const View out = call.result();
    const View self = call.view(0);
    const Dims dims = dimsOf(call, self.rank());
    forEachLine(call.code(), {self, withDimsKept(out, dims, self.rank())}, dims, weight, [&](const Views& lines) {
      lines[1].store({}, formula({call, lines[0].permute(lines[0].memoryOrder()), out.dtype}));
    });
  };
}

Expr sumWithoutNans(const Line& line) {
  return line.sum([&](const Index& index) {
    const Expr value = line.view.load(index);
    return select(isNan(value), 0, value).to(line.dtype);
  });
}

Expr productOf(const Line& line) {
  if (at::isReducedFloatingType(line.dtype)) throw Refusal("ATen rounds each step of it to half precision");
  return line.combine(Op::Mul, line.literal(1), [&](const Index& index) { return line.at(index); });
}

/// Autograd picks its formula for a product by whether the whole tensor has a zero. With an infinity that shows, so the
/// sample fails.
void requireFiniteFactors(Code& code, const View& line) {
  code.require(reduce(code, line.sizes, kPlain, Op::And, code.number(true),
                      [&](const Index& index) { return isFinite(line.load(index)); }));
}

ElementGradient productGradient(const Reduced& r) {
  requireFiniteFactors(r.call.code(), r.line);
  const Expr zeros = r.sum([](Expr x) { return x == 0; });
  const Expr others = reduce(r.call.code(), r.line.sizes, kPlain, Op::Mul, r.g.constant(1), [&](const Index& index) {
    const Expr x = r.line.load(index).to(r.g.type());
    return select(x == 0, 1, x);
  });
  return [=](Expr x) { return r.g * select(zeros == 0, r.y / x, select((zeros == 1) & (x == 0), others, 0)); };
}

ElementGradient extremeGradient(const Reduced& r) {
  const Expr share = r.g / r.sum([&](Expr x) { return x == r.y; });
  return [=](Expr x) { return share * (x == r.y).to(x.type()); };
}

Expr truthOf(const Line& line, Op op) {
  // These alone take an empty list to mean no dimension.
  if (line.call["dim"].isList() && line.call["dim"].toListRef().empty())
    throw Refusal("its list of dimensions is empty");
  const Expr initial = line.code().number(op == Op::And);
  return line.combine(op, initial, [&](const Index& index) { return line.view.load(index).to(Type::Bool); });
}

double degreesOfFreedom(const Call& call, const View& line) {
  double correction = call.has("correction") ? call["correction"].toScalar().toDouble() : 1;
  if (call.has("unbiased")) correction = call.flag("unbiased") ? 1 : 0;
  return std::max(0.0, static_cast<double>(line.numel()) - correction);
}

Expr varianceOf(const Line& line) {
  // ATen accumulates in double, where the squares of large floats do not overflow.
  const Line precise{line.call, line.view, at::kDouble};
  return momentsOf(precise).second / degreesOfFreedom(line.call, line.view);
}

ElementGradient varianceGradient(const Reduced& r) {
  const Expr mean = r.sum([](Expr x) { return x; }) / r.line.numel();
  const double degrees = degreesOfFreedom(r.call, r.line);
  if (degrees == 0) return [=](Expr x) { return r.g * select(x == mean, x.constant(NAN), INFINITY); };
  return [=](Expr x) { return 2 / degrees * r.g * (x - mean); };
}

ElementGradient deviationGradient(const Reduced& r) {
  return varianceGradient({r.call, r.line, r.y, select(r.y == 0, 0, r.g / (2 * r.y))});
}

Expr normOf(const Line& line, double order, Terms term) {
  const auto magnitude = [&](const Index& index) { return abs(term(index)); };
  if (order == 0) return line.sum([&](const Index& index) { return (term(index) != 0).to(line.dtype); });
  if (order == 1 || line.view.numel() == 1) return line.sum(magnitude);
  if (order == INFINITY) return line.combine(Op::Max, line.literal(0), magnitude);
  if (order == -INFINITY) return line.combine(Op::Min, line.literal(INFINITY), magnitude);
  if (order == 2) {
    return sqrt(line.sum([&](const Index& index) {
      const Expr x = term(index);
      return x * x;
    }));
  }
  return apply(Op::Pow, line.sum([&](const Index& index) { return apply(Op::Pow, magnitude(index), order); }, kCostly),
               1 / order);
}

double orderOf(const Call& call) {
  const IValue& order = call.has("p") ? call["p"] : call["ord"];
  return order.isNone() || order.isString() ? 2 : order.toScalar().toDouble();
}

Expr vectorNorm(const Line& line) {
  return normOf(line, orderOf(line.call), [&](const Index& index) { return line.at(index); });
}

ElementGradient normGradient(const Reduced& r) {
  const double order = orderOf(r.call);
  if (order == 0) throw Refusal("it counts, and has no gradient");
  if (order == 1) return [=](Expr x) { return sign(x) * r.g; };
  if (order == 2) return [=](Expr x) { return r.g * select(r.y == 0, 0, x / r.y); };
  if (std::isinf(order)) {
    const auto isResult = [y = r.y](Expr x) { return ((abs(x) == y) | isNan(x)).to(x.type()); };
    return [=, share = r.g / r.sum(isResult)](Expr x) { return sign(x) * (share * isResult(x)); };
  }
  const Expr scale =
      order < 1 ? r.g * apply(Op::Pow, r.y, 1 - order) : select(r.y == 0, 0, r.g / apply(Op::Pow, r.y, order - 1));
  if (order >= 2) return [=](Expr x) { return x * apply(Op::Pow, abs(x), order - 2) * scale; };
  return [=](Expr x) { return select(x == 0, 0, sign(x) * apply(Op::Pow, abs(x), order - 1)) * scale; };
}

Expr linalgNorm(const Line& line) {
  const IValue& order = line.call["ord"];
  const bool isFrobenius = order.isNone() || (order.isString() && order.toStringRef() == "fro");
  if (line.view.rank() > 1 && !isFrobenius) throw Refusal("kernels have no matrix norm but Frobenius's");
  return vectorNorm(line);
}

Expr logSumExp(const Line& line) {
  const Expr greatest = extremeOf(line.code(), line.view, Op::Max).to(line.dtype);
  const Expr shift = select(isInfinite(greatest), 0, greatest);
  return log(line.sum([&](const Index& index) { return exp(line.at(index) - shift); }, kCostly)) + shift;
}

KernelForm scan(Op op) {
  return [=](Call& call) {
    const View out = call.result();
    const Type type = out.dtype == at::kFloat ? Type::F64 : arithmeticTypeOf(out.dtype);
    const Expr initial = call.code().literal(type, op == Op::Add ? 0 : 1);
    forEachLine(call.code(), {call.view(0), out}, dimsOf(call, out.rank()), kPlain, [&](const Views& lines) {
      call.code().fold(lines[0].sizes, kPlain, {initial}, [&](const Index& index, const Exprs& total) {
        const Expr next = apply(op, total[0], lines[0].load(index).to(out.dtype).to(type));
        lines[1].store(index, next);
        return Exprs{next};
      });
    });
  };
}

void reverseRunningSum(Pullback& back) {
  forEachLineBack(back, kPlain, [&](const Views& lines) {
    back.code().fold(lines[0].sizes, kPlain, {back.code().literal(Type::F64, 0)},
                     [&](const Index& step, const Exprs& later) {
                       const Index index{lines[0].numel() - 1 - step[0]};
                       const Expr total = later[0] + lines[3].load(index).to(Type::F64);
                       lines[1].add(index, total);
                       return Exprs{total};
                     });
  });
}

void reverseRunningProduct(Pullback& back) {
  Code& code = back.code();
  forEachLineBack(back, kCostly, [&](const Views& lines) {
    requireFiniteFactors(code, lines[0]);
    const Expr zero = code.literal(arithmeticTypeOf(lines[3].dtype), 0);
    code.fold(lines[0].sizes, kCostly, {zero}, [&](const Index& step, const Exprs& later) {
      const Expr place = lines[0].numel() - 1 - step[0], total = later[0] + lines[3].load({place});
      lines[1].add({place}, select(place == 0, 1, lines[2].load({max(place - 1, 0)})) * total);
      return Exprs{total * lines[0].load({place}).to(total.type())};
    });
  });
}

constexpr const char* kDifference = R"(
def diff(x: Tensor, n: int, dim: int, before: Optional[Tensor], after: Optional[Tensor]):
    x = x if before is None else torch.cat([before, x], dim)
    x = x if after is None else torch.cat([x, after], dim)
    for _ in range(n):
        later, earlier = torch.slice(x, dim, 1), torch.slice(x, dim, 0, -1)
        x = later != earlier if x.dtype == BOOL else later - earlier
    return x)";

}  // namespace

Rows reductionRows() {
  using L = const Line&;
  const KernelForm any = reduction([](L x) { return truthOf(x, Op::Or); });
  const KernelForm all = reduction([](L x) { return truthOf(x, Op::And); });
  using R = const Reduced&;
  const Derivative ofNorm = ofReduction(normGradient);
  return {
      {"sum", kLinear | kCheap | kReducesAll, reduction([](L x) { return x.sum(); }),
       ofReduction([](R r) { return [g = r.g](Expr) { return g; }; })},
      {"nansum", 0, reduction(sumWithoutNans),
       ofReduction([](R r) { return [g = r.g](Expr x) { return g * (!isNan(x)).to(x.type()); }; })},
      {"mean", kLinear | kReducesAll,
       reduction([](L x) { return Line{x.call, x.view, at::toOpMathType(x.dtype)}.sum() / x.view.numel(); }),
       ofReduction([](R r) { return [share = r.g / r.line.numel()](Expr) { return share; }; })},
      {"prod", kReducesAll, reduction(productOf), ofReduction(productGradient)},
      {"count_nonzero", kNoGradient | kReducesAll,
       reduction([](L x) { return x.sum([&](const Index& i) { return (x.view.load(i) != 0).to(x.dtype); }); })},
      {"any", kPredicate | kReducesAll, any},
      {"all", kPredicate | kReducesAll, all},
      {"_is_any_true", kGivesMask | kNoGradient, any},
      {"_is_all_true", kGivesMask | kNoGradient, all},
      {"amax", kReducesAll | kKeepsDtype, reduction([](L x) { return extremeOf(x.code(), x.view, Op::Max); }),
       ofReduction(extremeGradient)},
      {"amin", kReducesAll | kKeepsDtype, reduction([](L x) { return extremeOf(x.code(), x.view, Op::Min); }),
       ofReduction(extremeGradient)},
      {"var", kReducesAll | kSlow, reduction(varianceOf), ofReduction(varianceGradient)},
      {"std", kSingular | kReducesAll | kSlow, reduction([](L x) { return sqrt(varianceOf(x)); }),
       ofReduction(deviationGradient)},
      {"norm frobenius_norm linalg_vector_norm", kSingular | kReducesAll | kSlow, reduction(vectorNorm), ofNorm},
      {"linalg_norm", kSingular | kReducesAll | kSlow, reduction(linalgNorm), ofNorm},
      {"logsumexp", kSlow, reduction(logSumExp, kCostly),
       ofReduction([](R r) { return [=](Expr x) { return r.g * exp(x - r.y); }; }, kCostly)},
      {"cumsum", kSavesResult, scan(Op::Add), reverseRunningSum},
      {"cumprod", 0, scan(Op::Mul), reverseRunningProduct},
      {"diff", kPromotes, kDifference},
      {"dist", 0, "def dist(a: Tensor, b: Tensor, p: float): return (a - b).norm(p)"},
  };
}

}  // namespace cfopt::forms

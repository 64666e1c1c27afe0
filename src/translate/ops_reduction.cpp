// Sums, norms, scans and normalisations. Their terms may be added in another order than ATen's.

#include <ATen/OpMathType.h>

#include <numeric>

#include "translate/lines.h"
#include "translate/operator_table.h"

namespace cfopt::translate {
namespace {

using Terms = c10::function_ref<Expr(const Index&)>;

/// The elements that make one element of the result.
struct Line {
  Call& call;
  View view;
  at::ScalarType dtype;  // Of the result.

  Emitter& code() const { return call.code(); }
  Expr at(const Index& index) const { return view.load(index).to(dtype); }
  Expr literal(double value) const { return code().literal(arithmeticTypeOf(dtype), value); }
  Expr combine(Op op, Expr initial, Terms term, int64_t weight = kCheap) const {
    return reduce(code(), view.sizes, weight, op, initial, term);
  }
  Expr sum(Terms term, int64_t weight = kCheap) const { return combine(Op::Add, literal(0), term, weight); }
  Expr sum() const {
    return sum([&](const Index& index) { return at(index); });
  }
};

Translator reduction(std::function<Expr(const Line&)> formula, int64_t weight = kCheap) {
  return [=, formula = std::move(formula)](Call& call) {
    const View out = call.result();
    const View self = call.view(0);
    const Dims dims = dimsOf(call, self.rank());
    forEachLine(call.code(), {self, withDimsKept(out, dims, self.rank())}, dims, weight,
                [&](const Views& lines) { lines[1].store({}, formula({call, lines[0], out.dtype})); });
  };
}

Expr productOf(const Line& line) {
  if (at::isReducedFloatingType(line.dtype)) throw Refusal("ATen rounds each step of it to half precision");
  return line.combine(Op::Mul, line.literal(1), [&](const Index& index) { return line.at(index); });
}

Expr truthOf(const Line& line, Op op) {
  // These alone take an empty list to mean no dimension.
  if (line.call["dim"].isList() && line.call["dim"].toListRef().empty())
    throw Refusal("its list of dimensions is empty");
  const Expr initial = line.code().number(op == Op::And);
  return line.combine(op, initial, [&](const Index& index) { return line.view.load(index).to(Type::Bool); });
}

/// The mean and the sum of squared distances from it. Equal elements give exactly 0, as they do in ATen.
std::pair<Expr, Expr> momentsOf(const Line& line) {
  if (line.view.numel() == 0) throw Refusal("its operand is empty");
  const Expr first = line.at(Index(line.view.rank(), line.code().index(0)));
  const Expr shift = line.sum([&](const Index& index) { return line.at(index) - first; }) / line.view.numel();
  const Expr squares = line.sum([&](const Index& index) {
    const Expr distance = line.at(index) - first - shift;
    return distance * distance;
  });
  return {first + shift, squares};
}

Expr varianceOf(const Line& line) {
  const Call& call = line.call;
  double correction = call.has("correction") ? call["correction"].toScalar().toDouble() : 1;
  if (call.has("unbiased")) correction = call.flag("unbiased") ? 1 : 0;
  // ATen accumulates in double, where the squares of large floats do not overflow.
  const Line precise{line.call, line.view, at::kDouble};
  return momentsOf(precise).second / std::max(0.0, static_cast<double>(line.view.numel()) - correction);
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

Translator scan(Op op) {
  return [=](Call& call) {
    const View out = call.result();
    const Type type = out.dtype == at::kFloat ? Type::F64 : arithmeticTypeOf(out.dtype);
    const Expr initial = call.code().literal(type, op == Op::Add ? 0 : 1);
    forEachLine(call.code(), {call.view(0), out}, dimsOf(call, out.rank()), kCheap, [&](const Views& lines) {
      call.code().fold(lines[0].sizes, kCheap, {initial}, [&](const Index& index, const Exprs& total) {
        const Expr next = apply(op, total[0], lines[0].load(index).to(out.dtype).to(type));
        lines[1].store(index, next);
        return Exprs{next};
      });
    });
  };
}

void emitSoftmax(Call& call, bool takesLog) {
  Emitter& code = call.code();
  const View out = call.result();
  if (out.numel() == 0) return;
  forEachLine(code, {call.view(0), out}, dimsOf(call, out.rank()), kCostly, [&](const Views& lines) {
    const Line line{call, lines[0], out.dtype};
    const Expr greatest = extremeOf(code, line.view, Op::Max).to(out.dtype);
    const View powers = code.scratch(line.view.sizes, at::toOpMathType(out.dtype));
    code.compute(powers, kCostly, [&](const Index& index) { return exp(line.at(index) - greatest); });
    const Expr total = line.sum([&](const Index& index) { return powers.load(index); });
    const Expr scale = takesLog ? log(total) : 1 / total;
    code.compute(lines[1], kCheap, [&](const Index& index) {
      return takesLog ? line.at(index) - greatest - scale : powers.load(index) * scale;
    });
  });
}

void emitNormalisation(Call& call, bool centres) {
  const View out = call.result();
  Dims dims(call["normalized_shape"].toListRef().size());
  std::iota(dims.begin(), dims.end(), out.rank() - std::ssize(dims));
  const double machineEpsilon = out.dtype == at::kDouble ? 0x1p-52 : 0x1p-23;
  const double epsilon = call.has("eps") ? call["eps"].toDouble() : machineEpsilon;
  const auto optional = [&](const char* name) {
    return call.has(name) ? std::optional(call.view(name)) : std::nullopt;
  };
  const std::optional<View> weight = optional("weight");
  const std::optional<View> bias = optional("bias");
  forEachLine(call.code(), {call.view(0), out}, dims, kCheap, [&](const Views& lines) {
    const Line line{call, lines[0], out.dtype};
    const auto square = [&](const Index& index) { return line.at(index) * line.at(index); };
    const auto [mean, squares] = centres ? momentsOf(line) : std::pair(line.literal(0), line.sum(square));
    const Expr scale = 1 / sqrt(squares / line.view.numel() + epsilon);
    call.code().compute(lines[1], kCheap, [&](const Index& index) {
      Expr value = (line.at(index) - mean) * scale;
      if (weight) value = value * weight->load(index).to(value.type());
      return bias ? value + bias->load(index).to(value.type()) : value;
    });
  });
}

void emitBatchNorm(Call& call) {
  if (call.flag("training")) throw Refusal("it updates running statistics");
  const View out = call.result();
  const View self = call.view(0);
  const Type type = arithmeticTypeOf(out.dtype);
  call.code().compute(out, kCostly, [&](const Index& index) {
    const auto ofChannel = [&](const char* name, double otherwise) {
      if (!call.has(name)) return call.code().literal(type, otherwise);
      if (call.view(name).rank() != 1) throw Refusal(c10::str("kernels only take a vector as '", name, "'"));
      return call.view(name).load({index[1]}).to(type);
    };
    const Expr spread = sqrt(ofChannel("running_var", 1) + call["eps"].toDouble());
    const Expr scale = 1 / spread * ofChannel("weight", 1);
    const Expr shift = ofChannel("running_mean", 0) * scale;
    const Expr offset = ofChannel("bias", 0) - shift;
    return fma(self.load(index), scale, offset);
  });
}

/// Two tensors, broadcast together and then reduced.
void reducePair(Call& call, c10::function_ref<Expr(const Line&, const View&)> formula) {
  const View out = call.result();
  if (at::isReducedFloatingType(out.dtype)) throw Refusal("ATen rounds each step of it to half precision");
  const auto operands = at::broadcast_tensors({call.raw(0).toTensor(), call.raw(1).toTensor()});
  const View first = call.code().read(operands[0]);
  const View second = call.code().read(operands[1]);
  const Dims dims = dimsOf(call, first.rank());
  const View kept = withDimsKept(out, dims, first.rank());
  forEachLine(call.code(), {first, second, kept}, dims, kCheap,
              [&](const Views& lines) { lines[2].store({}, formula({call, lines[0], out.dtype}, lines[1])); });
}

Expr differenceAt(const Line& line, const View& other, const Index& index) {
  const Expr own = line.at(index);
  return own - other.load(index).to(line.dtype);
}

void emitDistance(Call& call) {
  reducePair(call, [&](const Line& line, const View& other) {
    return normOf(line, orderOf(call), [&](const Index& index) { return differenceAt(line, other, index); });
  });
}

void emitCosineSimilarity(Call& call) {
  reducePair(call, [&](const Line& line, const View& other) {
    const Line second{call, other, line.dtype};
    const auto lengthOf = [&](const Line& of) {
      return max(normOf(of, 2, [&](const Index& index) { return of.at(index); }), call["eps"].toDouble());
    };
    const Expr firstLength = lengthOf(line);
    const Expr secondLength = lengthOf(second);
    return line.sum([&](const Index& index) {
      const Expr unit = line.at(index) / firstLength;
      return unit * (second.at(index) / secondLength);
    });
  });
}

void emitLoss(Call& call, bool squares) {
  const int64_t mode = call["reduction"].toInt();
  if (mode == at::Reduction::None) throw Refusal("kernels only have its mean and its sum");
  if (!at::isFloatingType(call.commonDtype({0, 1}))) throw Refusal("kernels only have it for floats");
  reducePair(call, [&](const Line& line, const View& other) {
    const Expr total = line.sum([&](const Index& index) {
      const Expr difference = differenceAt(line, other, index);
      return squares ? difference * difference : abs(difference);
    });
    return mode == at::Reduction::Mean ? total / line.view.numel() : total;
  });
}

Expr areClose(Call& call, const View& first, const View& second, const Index& index) {
  if (first.dtype != at::kFloat && first.dtype != at::kDouble)
    throw Refusal("kernels only have it for float32 and float64");
  const Expr a = first.load(index);
  const Expr b = second.load(index);
  const Expr error = abs(a - b);
  const Expr isClose =
      (a == b) | (isFinite(error) & (error <= call["atol"].toDouble() + abs(call["rtol"].toDouble() * b)));
  return call.flag("equal_nan") ? isClose | (isNan(a) & isNan(b)) : isClose;
}

void emitIsClose(Call& call) {
  const View out = call.result();
  const View first = call.view(0);
  const View second = call.view(1);
  call.code().compute(out, kCheap, [&](const Index& index) { return areClose(call, first, second, index); });
}

void emitComparisonOfAll(Call& call, bool isExact) {
  IValue& result = call.probe()[0];
  const View first = call.view(0);
  const View second = call.view(1);
  if (isExact && first.sizes != second.sizes) return;
  const at::ScalarType dtype = c10::promoteTypes(first.dtype, second.dtype);
  if (first.dtype != second.dtype && (first.rank() == 0 || at::isReducedFloatingType(dtype))) {
    throw Refusal("its operands differ in dtype");
  }
  const auto holdsAt = [&](const Index& index) {
    if (!isExact) return areClose(call, first, second, index);
    const Expr a = first.load(index).to(dtype);
    return a == second.load(index).to(dtype);
  };
  const at::DimVector sizes = at::infer_size_dimvector(first.sizes, second.sizes);
  result = numberFrom(reduce(call.code(), sizes, kCheap, Op::And, call.code().number(true), holdsAt));
}

void emitDifference(Call& call) {
  if (call["n"].toInt() != 1 || call.has("prepend") || call.has("append"))
    throw Refusal("kernels only have its plain form");
  const View out = call.result();
  const View self = call.view(0);
  const int64_t dim = call.dim(out.rank());
  const View later = self.narrow(dim, 1, out.sizes[dim]);
  call.code().compute(out, kCheap, [&](const Index& index) {
    const Expr earlier = self.load(index);
    return later.load(index) - earlier;
  });
}

}  // namespace

OperatorRows reductionRows() {
  using L = const Line&;
  return {
      {"sum", reduction([](L x) { return x.sum(); })},
      {"nansum", reduction([](L x) {
         return x.sum([&](const Index& i) {
           const Expr value = x.view.load(i);
           return select(isNan(value), 0, value).to(x.dtype);
         });
       })},
      {"mean", reduction([](L x) { return Line{x.call, x.view, at::toOpMathType(x.dtype)}.sum() / x.view.numel(); })},
      {"prod", reduction(productOf)},
      {"count_nonzero",
       reduction([](L x) { return x.sum([&](const Index& i) { return (x.view.load(i) != 0).to(x.dtype); }); })},
      {"any _is_any_true", reduction([](L x) { return truthOf(x, Op::Or); })},
      {"all _is_all_true", reduction([](L x) { return truthOf(x, Op::And); })},
      {"amax", reduction([](L x) { return extremeOf(x.code(), x.view, Op::Max); })},
      {"amin", reduction([](L x) { return extremeOf(x.code(), x.view, Op::Min); })},
      {"var", reduction(varianceOf)},
      {"std", reduction([](L x) { return sqrt(varianceOf(x)); })},
      {"norm frobenius_norm linalg_vector_norm", reduction(vectorNorm)},
      {"linalg_norm", reduction(linalgNorm)},
      {"logsumexp", reduction(logSumExp, kCostly)},
      {"cumsum", scan(Op::Add)},
      {"cumprod", scan(Op::Mul)},
      {"diff", emitDifference},
      {"softmax _softmax", [](Call& call) { emitSoftmax(call, false); }},
      {"log_softmax _log_softmax", [](Call& call) { emitSoftmax(call, true); }},
      {"layer_norm", [](Call& call) { emitNormalisation(call, true); }},
      {"rms_norm", [](Call& call) { emitNormalisation(call, false); }},
      {"batch_norm", emitBatchNorm},
      {"dist", emitDistance},
      {"cosine_similarity", emitCosineSimilarity},
      {"mse_loss", [](Call& call) { emitLoss(call, true); }},
      {"l1_loss", [](Call& call) { emitLoss(call, false); }},
      {"isclose", emitIsClose},
      {"allclose", [](Call& call) { emitComparisonOfAll(call, false); }},
      {"equal", [](Call& call) { emitComparisonOfAll(call, true); }},
  };
}

}  // namespace cfopt::translate

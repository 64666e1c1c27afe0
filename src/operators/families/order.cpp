// Operators that compare elements with one another. As in ATen, NaN is the extreme, and the first of equals wins.

#include "operators/families/families.h"
#include "operators/forms/elementwise.h"
#include "operators/forms/lines.h"

namespace cfopt::forms {
namespace {

/// The greatest (Max) or least (Min) element, and its position in row-major order.
Exprs findExtreme(Code& code, const View& line, Op op) {
  const Expr first = line.load(Index(line.rank(), code.index(0)));
  return code.fold(line.sizes, kPlain, {first, code.index(0)}, [&](const Index& index, const Exprs& best) {
    Expr position = code.index(0);
    for (int64_t dim = 0; dim < line.rank(); ++dim) position = position * line.sizes[dim] + index[dim];
    const Expr value = line.load(index);
    const Expr wins = !((op == Op::Max ? value <= best[0] : value >= best[0]) | isNan(best[0]));
    return Exprs{select(wins, value, best[0]), select(wins, position, best[1])};
  });
}

/// Visits each line of the first argument, followed by the place for it in each result.
void forEachReducedLine(Call& call, c10::function_ref<void(const Views&)> visit) {
  const size_t resultCount = call.node()->outputs().size();
  Views views{call.view(0)};
  const Dims dims = dimsOf(call, views[0].rank());
  for (size_t i = 0; i < resultCount; ++i) views.push_back(withDimsKept(call.result(i), dims, views[0].rank()));
  forEachLine(call.code(), views, dims, kPlain, visit);
}

KernelForm extreme(Op op) {
  return [=](Call& call) {
    if (call.has("other")) return binary(op)(call);
    forEachReducedLine(call, [&](const Views& lines) {
      if (lines.size() == 2) return lines[1].store({}, extremeOf(call.code(), lines[0], op));
      const Exprs best = findExtreme(call.code(), lines[0], op);
      lines[1].store({}, best[0]);
      lines[2].store({}, best[1]);
    });
  };
}

/// Shares the gradient among the elements that equal the result.
ElementGradient evenly(const Reduced& r) {
  const auto isResult = [y = r.y](Expr x) { return (x == y) | (isNan(x) & isNan(y)); };
  const Expr count = r.sum(isResult);
  // With its index, the median is one element, and which of equal ones ATen picks is not specified.
  if (r.call.node()->outputs().size() > 1) r.call.code().require(count == 1);
  return [=, share = r.g / count](Expr x) { return select(isResult(x), share, 0); };
}

void reverseExtreme(Pullback& back) {
  if (back.call.has("other")) return byOrder(2)(back);
  if (back.call.node()->outputs().size() == 1) return ofReduction(evenly)(back);
  const View target = back.target(0)->atLeast1d();
  const Dims dims = dimsOf(back.call, target.rank());
  const Views views{target, withDimsKept(back.gradient, dims, target.rank()),
                    withDimsKept(back.result(1), dims, target.rank())};
  forEachLine(back.code(), views, dims, kPlain, [&](const Views& lines) {
    lines[0].add({back.code().checkedIndex(lines[2].load(), lines[0].numel(), false)}, lines[1].load());
  });
}

KernelForm positionOfExtreme(Op op) {
  return [=](Call& call) {
    forEachReducedLine(call,
                       [&](const Views& lines) { lines[1].store({}, findExtreme(call.code(), lines[0], op)[1]); });
  };
}

struct Sorted {
  View values;
  View positions;
};

/// Odd-even transposition sort: it is stable, and which places it compares does not depend on the data.
Sorted sortLine(Code& code, const View& given, bool descending) {
  const View line = given.atLeast1d();
  const int64_t length = line.sizes[0];
  const Sorted sorted{code.scratch({length}, line.dtype), code.scratch({length}, at::kInt)};
  code.copy(sorted.values, line);
  code.compute(sorted.positions, kPlain, [](const Index& index) { return index[0]; });
  const auto orderPair = [&](Expr left) {
    const Expr a = sorted.values.load({left});
    const Expr b = sorted.values.load({left + 1});
    const Expr swaps = !(descending ? (b <= a) | isNan(a) : (a <= b) | isNan(b));
    for (const View& view : {sorted.values, sorted.positions}) {
      const Expr first = view.load({left});
      const Expr second = view.load({left + 1});
      view.store({left}, select(swaps, second, first));
      view.store({left + 1}, select(swaps, first, second));
    }
  };
  code.forEach({(length + 1) / 2}, length, [&](const Index&) {
    code.forEach({length / 2}, kPlain, [&](const Index& pair) { orderPair(pair[0] * 2); });
    code.forEach({std::max<int64_t>(length - 1, 0) / 2}, kPlain,
                 [&](const Index& pair) { orderPair(pair[0] * 2 + 1); });
  });
  return sorted;
}

/// Unless asked to, ATen keeps the order of equal elements only in lines short enough for its insertion sort.
void leaveTiesToATen(Call& call, const View& sorted) {
  constexpr int64_t kLongestStableLine = 16;
  if (call.flag("stable") || sorted.numel() <= kLongestStableLine) return;
  call.code().noteAssumption();
  call.code().forEach({sorted.numel() - 1}, kPlain, [&](const Index& index) {
    const Expr a = sorted.load(index);
    const Expr b = sorted.load({index[0] + 1});
    call.code().require((a < b) | (a > b) | (isNan(a) != isNan(b)));
  });
}

void emitSort(Call& call, bool givesValues) {
  Views views{call.result(0)};
  if (givesValues) views.push_back(call.result(1));
  views.push_back(call.view(0));
  forEachLine(call.code(), views, dimsOf(call, views[0].rank()), kCostly, [&](const Views& lines) {
    const Sorted sorted = sortLine(call.code(), lines.back(), call.flag("descending"));
    if (!givesValues || call.node()->output(1)->hasUses()) leaveTiesToATen(call, sorted.values);
    if (givesValues) call.code().copy(lines[0], sorted.values);
    call.code().copy(lines[givesValues ? 1 : 0], sorted.positions);
  });
}

void reverseSort(Pullback& back) {
  const Views views{*back.target(0), back.gradient, back.result(0), back.result(1)};
  forEachLine(back.code(), views, dimsOf(back.call, views[0].rank()), kPlain, [&](const Views& lines) {
    leaveTiesToATen(back.call, lines[2]);
    back.code().forEach(lines[0].sizes, kPlain, [&](const Index& index) {
      lines[0].add({back.code().checkedIndex(lines[3].load(index), lines[0].numel(), false)}, lines[1].load(index));
    });
  });
}

void requireUnusedIndices(const Call& call) {
  if (call.node()->outputs().size() > 1 && call.node()->output(1)->hasUses()) {
    throw Refusal("which of equal elements ATen picks is not specified; use sort for the indices");
  }
}

void emitTopK(Call& call) {
  requireUnusedIndices(call);
  if (!call.flag("sorted")) throw Refusal("the order of its result is not specified");
  const View out = call.result(0);
  call.result(1);
  forEachLine(call.code(), {out, call.view(0)}, dimsOf(call, out.rank()), kCostly, [&](const Views& lines) {
    const View values = sortLine(call.code(), lines[1], call.flag("largest")).values;
    call.code().copy(lines[0], values.narrow(0, 0, lines[0].numel()));
  });
}

// Which of equal elements ATen picks is not specified, so a sample that has them fails.
void reverseTopK(Pullback& back) {
  Code& code = back.code();
  const Views views{*back.target(0), back.gradient, back.result(0), back.call.view(0)};
  forEachLine(code, views, dimsOf(back.call, views[0].rank()), kCostly, [&](const Views& lines) {
    code.forEach(lines[1].sizes, lines[0].numel(), [&](const Index& rank) {
      const Expr count = reduce(code, lines[0].sizes, kPlain, Op::Add, code.index(0), [&](const Index& index) {
        const Expr isChosen = lines[3].load(index) == lines[2].load(rank);
        lines[0].add(index, select(isChosen, lines[1].load(rank), 0));
        return isChosen.to(Type::I32);
      });
      code.require(count == 1);
    });
  });
}

void emitMedian(Call& call) {
  requireUnusedIndices(call);
  forEachReducedLine(call, [&](const Views& lines) {
    const int64_t length = lines[0].numel();
    if (lines[0].rank() > 1 || length == 0) throw Refusal("kernels only take the median along one dimension");
    const View values = sortLine(call.code(), lines[0], false).values;
    const Expr last = values.select(0, length - 1).load();
    lines[1].store({}, select(isNan(last), last, values.select(0, (length - 1) / 2).load()));
  });
}

/// ATen's own bisection, so that boundaries which are not sorted give its answer too.
Expr bisect(Code& code, const View& boundaries, Expr value, at::ScalarType dtype, bool takesRight) {
  const int64_t length = boundaries.sizes[0];
  const auto steps = static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(length)));
  return code.fold({steps}, kCostly, {code.index(0), code.index(length)}, [&](const Index&, const Exprs& range) {
    const Expr middle = apply(Op::Shr, range[0] + range[1], 1);
    const Expr boundary = boundaries.load({min(middle, length - 1)}).to(dtype);
    const Expr goesRight = (range[0] < range[1]) & !(takesRight ? boundary > value : boundary >= value);
    return Exprs{select(goesRight, middle + 1, range[0]), select(goesRight, range[1], middle)};
  })[0];
}

void emitSearch(Call& call, int boundariesAt) {
  if (call.has("sorter")) throw Refusal("kernels do not take 'sorter'");
  const View out = call.result();
  const View boundaries = call.view(boundariesAt);
  const View values = call.view(1 - boundariesAt);
  const at::ScalarType dtype = call.commonDtype({0, 1});
  const bool takesRight = call.flag("right") || (call.has("side") && call["side"].toStringRef() == "right");
  call.code().compute(out, kCostly, [&](const Index& index) {
    View row = boundaries;
    for (int64_t dim = 0; dim + 1 < boundaries.rank(); ++dim) row = row.select(0, index[dim]);
    return bisect(call.code(), row, values.load(index).to(dtype), dtype, takesRight);
  });
}

}  // namespace

Rows orderRows() {
  return {
      {"max", kReducesAll | kPromotes, extreme(Op::Max), reverseExtreme},
      {"min", kReducesAll | kPromotes, extreme(Op::Min), reverseExtreme},
      {"argmax", kReducesAll | kNoGradient, positionOfExtreme(Op::Max)},
      {"argmin", kReducesAll | kNoGradient, positionOfExtreme(Op::Min)},
      {"sort", kKeepsDtype, [](Call& call) { emitSort(call, true); }, reverseSort},
      {"argsort", kNoGradient, [](Call& call) { emitSort(call, false); }},
      {"topk", 0, emitTopK, reverseTopK},
      {"median", kReducesAll, emitMedian, ofReduction(evenly)},
      {"searchsorted", kNoGradient, [](Call& call) { emitSearch(call, 0); }},
      {"bucketize", kNoGradient, [](Call& call) { emitSearch(call, 1); }},
  };
}

}  // namespace cfopt::forms

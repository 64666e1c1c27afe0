#include "operators/forms/lines.h"

#include <numeric>

namespace cfopt::forms {

Dims dimsOf(const Call& call, int64_t rank) {
  const IValue& given = call["dim"];
  Dims dims = given.isNone() ? Dims() : given.isInt() ? Dims{given.toInt()} : given.toIntVector();
  if (dims.empty() || rank == 0) {
    dims.resize(rank);
    std::iota(dims.begin(), dims.end(), 0);
  }
  for (int64_t& dim : dims) dim = c10::maybe_wrap_dim(dim, rank);
  std::ranges::sort(dims);
  return dims;
}

View withDimsKept(View result, const Dims& dims, int64_t rank) {
  if (result.rank() == rank) return result;
  for (const int64_t dim : dims) result = result.unsqueeze(dim);
  return result;
}

void forEachLine(Code& code, const Views& views, const Dims& dims, int64_t weight,
                 c10::function_ref<void(const Views&)> visit) {
  Dims others;
  at::DimVector sizes;
  for (int64_t dim = 0; dim < views[0].rank(); ++dim) {
    int64_t size = 1;
    for (const View& view : views) size = view.sizes[dim] != 1 ? view.sizes[dim] : size;
    if (std::ranges::count(dims, dim) > 0) {
      weight *= size;
    } else {
      others.push_back(dim);
      sizes.push_back(size);
    }
  }
  const int64_t innermost = views[0].rank() > 0 ? views[0].memoryOrder().back() : 0;
  const bool crossesRows =
      std::ranges::count(others, innermost) > 0 && c10::multiply_integers(sizes) < views[0].numel();
  if (crossesRows && views[0].numel() > code.limits().work) throw Refusal("it goes across rows long enough for ATen");
  code.forEach(sizes, weight, [&](const Index& index) {
    Views lines = views;
    for (View& line : lines) {
      for (size_t i = others.size(); i-- > 0;) line = line.select(others[i], index[i]);
    }
    visit(lines);
  });
}

Expr extremeOf(Code& code, const View& elements, Op op) {
  const View line = elements.permute(elements.memoryOrder());
  if (line.numel() == 0) throw Refusal("its operand is empty");
  Expr first = line.load(Index(line.rank(), code.index(0)));
  // A long loop that needs no element beforehand can join the one that computes them.
  if (first.isFloat() && line.numel() >= kLongReduction) first = first.constant(op == Op::Max ? -INFINITY : INFINITY);
  return reduce(code, line.sizes, kPlain, op, first, [&](const Index& index) { return line.load(index); });
}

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

void forEachLineBack(Pullback& back, int64_t weight, c10::function_ref<void(const Views&)> visit) {
  const Views views{back.call.view(0), *back.target(0), back.result(), back.gradient};
  forEachLine(back.code(), views, dimsOf(back.call, views[0].rank()), weight,
              [&](const Views& lines) { visit(c10::fmap(lines, [](const View& line) { return line.atLeast1d(); })); });
}

Expr Reduced::sum(c10::function_ref<Expr(Expr)> term) const {
  return reduce(call.code(), line.sizes, kPlain, Op::Add, g.constant(0),
                [&](const Index& index) { return term(line.load(index).to(g.type())).to(g.type()); });
}

Derivative ofReduction(std::function<ElementGradient(const Reduced&)> formula, int64_t weight) {
  return [=, formula = std::move(formula)](Pullback& back) {
    const View self = back.call.view(0);
    if (self.numel() == 0) return;
    const Dims dims = dimsOf(back.call, self.rank());
    const Views views{self, *back.target(0), withDimsKept(back.result(), dims, self.rank()),
                      withDimsKept(back.gradient, dims, self.rank())};
    forEachLine(back.code(), views, dims, weight, [&](const Views& lines) {
      const Expr g = lines[3].load();
      const ElementGradient gradientOf = formula({back.call, lines[0], lines[2].load().to(g.type()), g});
      back.code().forEach(lines[0].sizes, weight, [&](const Index& index) {
        lines[1].add(index, gradientOf(lines[0].load(index).to(g.type())));
      });
    });
  };
}

}  // namespace cfopt::forms

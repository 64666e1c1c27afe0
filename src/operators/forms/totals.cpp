#include "operators/forms/totals.h"

namespace cfopt::forms {
namespace {

constexpr int64_t kPartialSums = 32;

Expr joinInAnyOrder(Op op, Expr total, Expr term) {
  const std::array operands{total.value(), term.to(total.type()).value()};
  return {total.builder(), total.builder().pure(op, operands, total.type(), kernel::kInAnyOrder)};
}

Index followedBy(Index index, Expr last) {
  index.push_back(last);
  return index;
}

Expr reduceInOrder(Code& code, at::IntArrayRef sizes, int64_t weight, Op op, Expr initial, Code::Element term) {
  return code.fold(sizes, weight, {initial},
                   [&](const Index& index, const Exprs& total) { return Exprs{apply(op, total[0], term(index))}; })[0];
}

/// The order would show in a float64 sum, so this fixes one whose partial sums can run side by side.
Expr sumInFixedOrder(Code& code, at::IntArrayRef sizes, int64_t weight, Expr initial, Code::Element term) {
  const View partial = code.reserve({kPartialSums}, at::kDouble);
  code.fill(partial, -0.0);
  const int64_t blocks = sizes.back() / kPartialSums;
  code.forEach(sizes.slice(0, sizes.size() - 1), weight * sizes.back(), [&](const Index& row) {
    const auto addBlock = [&](Expr first, int64_t count) {
      code.forEach({count}, weight, [&](const Index& i) { partial.add(i, term(followedBy(row, first + i[0]))); });
    };
    code.forEach({blocks}, weight * kPartialSums, [&](const Index& i) { addBlock(i[0] * kPartialSums, kPartialSums); });
    addBlock(code.index(blocks * kPartialSums), sizes.back() % kPartialSums);
  });
  return reduceInOrder(code, partial.sizes, kPlain, Op::Add, initial, [&](const Index& i) { return partial.load(i); });
}

/// The elements of `target` that are distinct, at the rank of `sizes`.
View distinctElements(View target, at::IntArrayRef sizes) {
  while (target.rank() < std::ssize(sizes)) target = target.unsqueeze(0);
  for (int64_t dim = 0; dim < target.rank(); ++dim) {
    if (target.strides[dim] == 0) target.sizes[dim] = std::min<int64_t>(target.sizes[dim], 1);
  }
  return target;
}

}  // namespace

Expr reduce(Code& code, at::IntArrayRef sizes, int64_t weight, Op op, Expr initial, Code::Element term) {
  if (c10::multiply_integers(sizes) < kLongReduction || !initial.isFloat() || op == Op::Mul)
    return reduceInOrder(code, sizes, weight, op, initial, term);
  if (op == Op::Add && initial.isDouble()) {
    return sizes.back() < kLongReduction ? reduceInOrder(code, sizes, weight, op, initial, term)
                                         : sumInFixedOrder(code, sizes, weight, initial, term);
  }
  const auto join = [&](const Index& index, const Exprs& total) {
    return Exprs{joinInAnyOrder(op, total[0], term(index))};
  };
  return code.fold(sizes, weight, {op == Op::Add ? initial.to(Type::F64) : initial}, join)[0].to(initial.type());
}

// A target that gets many terms for each element first gets them in a float64 total. If those of a row all go to one
// element, the loop over the row carries it.
void accumulate(Code& code, at::IntArrayRef sizes, int64_t weight, const std::vector<std::optional<View>>& targets,
                c10::function_ref<Exprs(const Index&)> terms) {
  const int64_t places = c10::multiply_integers(sizes);
  if (places == 0) return;
  std::vector<std::optional<View>> totals = targets;
  std::vector<size_t> widened, carried;
  for (size_t i = 0; i < targets.size(); ++i) {
    const std::optional<View>& target = targets[i];
    if (!target) continue;
    const View distinct = distinctElements(*target, sizes);
    if (places < kLongReduction * distinct.numel()) continue;
    code.fill(totals[i].emplace(code.reserve(distinct.sizes, at::kDouble)), -0.0);
    widened.push_back(i);
    if (distinct.sizes.back() == 1) carried.push_back(i);
  }
  const auto step = [&](const Index& index, Exprs sums) {
    const Exprs given = terms(index);
    for (size_t i = 0, next = 0; i < totals.size(); ++i) {
      if (next < carried.size() && carried[next] == i) {
        sums[next] = joinInAnyOrder(Op::Add, sums[next], given.at(i));
        ++next;
      } else if (const std::optional<View>& total = totals[i]) {
        total->add(index, given.at(i));
      }
    }
    return sums;
  };
  const auto addRow = [&](const Index& row) {
    const Exprs sums =
        code.fold({sizes.back()}, weight, Exprs(carried.size(), code.literal(Type::F64, -0.0)),
                  [&](const Index& i, const Exprs& before) { return step(followedBy(row, i[0]), before); });
    for (size_t i = 0; i < carried.size(); ++i) totals[carried[i]]->add(followedBy(row, code.index(0)), sums[i]);
  };
  if (carried.empty()) {
    code.fold(sizes, weight, {}, step);
  } else {
    code.forEach(sizes.slice(0, sizes.size() - 1), weight * sizes.back(), addRow);
  }
  for (const size_t i : widened)
    code.forEach(totals[i]->sizes, kPlain, [&](const Index& index) { targets[i]->add(index, totals[i]->load(index)); });
}

}  // namespace cfopt::forms

#include "translate/view.h"

#include <c10/util/accumulate.h>

#include <numeric>
#include <set>

namespace cfopt::translate {
namespace {

constexpr int64_t kMaxListedElements = 4096;

int64_t reachOf(const View& view) {
  int64_t last = 0;
  for (int64_t dim = 0; dim < view.rank(); ++dim) last += (view.sizes[dim] - 1) * view.strides[dim];
  return last;
}

std::set<int64_t> offsetsOf(const View& view) {
  std::set<int64_t> offsets{*view.offset.known()};
  for (int64_t dim = 0; dim < view.rank(); ++dim) {
    for (const int64_t start : std::set(offsets)) {
      for (int64_t i = 1; i < view.sizes[dim]; ++i) offsets.insert(start + i * view.strides[dim]);
    }
  }
  return offsets;
}

}  // namespace

int64_t View::numel() const {
  return c10::multiply_integers(sizes);
}

Expr View::offsetOf(const Index& index) const {
  // The known part comes last, so that the elements of an unrolled row share the rest.
  std::optional<Expr> varying;
  int64_t known = 0;
  const auto add = [&](Expr term, int64_t factor) {
    if (const auto value = term.known()) {
      known += *value * factor;
    } else {
      varying = varying ? *varying + term * factor : term * factor;
    }
  };
  add(offset, 1);
  for (int64_t dim = 0; dim < rank(); ++dim) {
    if (sizes[dim] == 1) continue;
    const Expr position = index.at(index.size() + dim - rank());
    variableStrides.empty() ? add(position, strides[dim]) : add(position * variableStrides[dim], 1);
  }
  return varying ? *varying + known : Term(known).like(offset);
}

Expr View::load(const Index& index) const {
  return {offset.builder(), offset.builder().load(buffer, offsetOf(index).value())};
}

void View::store(const Index& index, Expr value) const {
  const Expr place = offsetOf(index);
  offset.builder().store(buffer, place.value(), value.to(dtype).value());
}

View View::select(int64_t dim, Term index) const {
  View result = narrow(dim, index, 1);
  result.sizes.erase(result.sizes.begin() + dim);
  result.strides.erase(result.strides.begin() + dim);
  return result;
}

View View::narrow(int64_t dim, Term start, int64_t length) const {
  View result = *this;
  if (sizes[dim] != 1) result.offset = offset + start.like(offset) * strides[dim];
  result.sizes[dim] = length;
  return result;
}

View View::unsqueeze(int64_t dim) const {
  View result = *this;
  result.sizes.insert(result.sizes.begin() + dim, 1);
  result.strides.insert(result.strides.begin() + dim, 0);
  return result;
}

View View::transpose(int64_t first, int64_t second) const {
  View result = *this;
  std::swap(result.sizes[first], result.sizes[second]);
  std::swap(result.strides[first], result.strides[second]);
  return result;
}

Index View::unravel(Expr position) const {
  Index index(rank());
  for (int64_t dim = rank() - 1; dim > 0; --dim) {
    index[dim] = position % sizes[dim];
    position = position / sizes[dim];
  }
  if (!index.empty()) index[0] = position;
  return index;
}

Expr areDisjoint(const View& a, const View& b) {
  kernel::Builder& builder = a.offset.builder();
  if (a.buffer != b.buffer || a.numel() == 0 || b.numel() == 0) return {builder, builder.boolean(true)};
  if (a.offset.known() && b.offset.known() && std::max(a.numel(), b.numel()) <= kMaxListedElements) {
    const std::set<int64_t> taken = offsetsOf(a);
    return {builder, builder.boolean(std::ranges::none_of(offsetsOf(b), [&](int64_t x) { return taken.contains(x); }))};
  }
  int64_t period = 0;
  for (const View* view : {&a, &b}) {
    for (int64_t dim = 0; dim < view->rank(); ++dim) {
      if (view->sizes[dim] > 1) period = std::gcd(period, view->strides[dim]);
    }
  }
  const Expr distance = b.offset - a.offset;
  const Expr areApart = (distance > reachOf(a)) | (distance < -reachOf(b));
  return period > 1 ? areApart | (distance % period != 0) : areApart;
}

}  // namespace cfopt::translate

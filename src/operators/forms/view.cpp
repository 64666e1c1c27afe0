#include "operators/forms/view.h"

#include <numeric>

#include <c10/util/accumulate.h>

namespace cfopt::forms {

View View::of(Expr value) {
  return {.offset = {value.builder(), value.builder().integer(Type::I32, 0)}, .value = value};
}

int64_t View::numel() const {
  return c10::multiply_integers(sizes);
}

Expr View::offsetOf(const Index& index) const {
  // The known part comes last, so that the elements of an unrolled row share the rest.
  std::optional<Expr> varying;
  int64_t known = 0;
  const auto add = [&](Expr term, int64_t factor) {
    const kernel::Builder::Expression sum = term.builder().expressionOf(term.value());
    if (sum.op == Op::Add && term.builder().isConstant(sum.operands[1])) {
      known += *term.builder().integerOf(sum.operands[1]) * factor;
      term = {term.builder(), sum.operands[0]};
    }
    if (const auto fixed = term.known()) {
      known += *fixed * factor;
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
  if (buffer == kOneValue) return *value;
  if (buffer == kPositions) return offsetOf(index).to(dtype);
  return {offset.builder(), offset.builder().load(buffer, offsetOf(index).value())};
}

void View::store(const Index& index, Expr element) const {
  const Expr place = offsetOf(index);
  offset.builder().store(buffer, place.value(), element.to(dtype).value());
}

void View::add(const Index& index, Expr term) const {
  store(index, isSum() ? term : load(index) + term.to(dtype));
}

bool View::isSum() const {
  return buffer >= 0 && offset.builder().buffers()[buffer].role == kernel::Buffer::Role::Sum;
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

at::DimVector View::memoryOrder() const {
  constexpr int64_t kLeastElements = 1024;
  at::DimVector order(rank());
  std::iota(order.begin(), order.end(), 0);
  const auto span = [&](int64_t dim) { return sizes[dim] == 1 || strides[dim] == 0 ? INT64_MAX : strides[dim]; };
  if (numel() >= kLeastElements && variableStrides.empty()) std::ranges::stable_sort(order, std::greater(), span);
  return order;
}

View View::permute(at::IntArrayRef order) const {
  View result = *this;
  for (int64_t dim = 0; dim < rank(); ++dim) {
    result.sizes[dim] = sizes[order[dim]];
    result.strides[dim] = strides[order[dim]];
    if (!variableStrides.empty()) result.variableStrides[dim] = variableStrides[order[dim]];
  }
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

}  // namespace cfopt::forms

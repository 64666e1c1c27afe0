// Tensors and lists whose sizes differ from path to path, or from trip to trip.
#include "specialise/evaluator.h"

namespace cfopt {
namespace {

bool hasNoItems(const IValue& value) {
  const auto rows = Items::inList(value);
  return rows ? rows->stacked.isNone() : value.isList() && value.toListRef().empty();
}

std::optional<Extent> united(std::optional<Extent> a, const std::optional<Extent>& b) {
  if (!a || !b || a->bounds.size() != b->bounds.size() || a->dtype != b->dtype || a->device != b->device)
    return std::nullopt;
  for (size_t dim = 0; dim < a->bounds.size(); ++dim) {
    a->varies[dim] = a->varies[dim] || b->varies[dim] || a->bounds[dim] != b->bounds[dim];
    a->bounds[dim] = std::max(a->bounds[dim], b->bounds[dim]);
    a->isFilled[dim] = a->isFilled[dim] && b->isFilled[dim];
  }
  return a;
}

}  // namespace

std::optional<Extent> Bounds::extentOf(const IValue& value) {
  if (const auto rows = Items::inList(value)) return extentOf(rows->stacked);
  if (value.isList() && !value.toListRef().empty()) {
    const auto items = c10::fmap(value.toListRef(), [](const IValue& item) {
      if (isNumber(modelOf(item))) return std::optional(Extent{.dtype = modelOf(item).toScalar().type()});
      return tensorIn(item) != nullptr ? extentOf(item) : std::nullopt;
    });
    std::optional<Extent> all = items[0];
    if (!all || std::ranges::count(items, all) != std::ssize(items)) return std::nullopt;
    all->bounds.insert(all->bounds.begin(), std::ssize(items));
    all->varies.insert(all->varies.begin(), false);
    all->isFilled.insert(all->isFilled.begin(), true);
    return all;
  }
  const Variable* tensor = heldBy(value);
  if (tensor == nullptr || isAbsent(value)) return std::nullopt;
  const at::Tensor& model = tensor->model.toTensor();
  Extent extent{model.sizes().vec(), {}, {}, model.scalar_type(), tensor->device};
  const auto bounded = Bounded::in(value);
  if (const auto window = Window::in(value)) {
    extent = *extentOf(window->base);
    extent.bounds[window->dim] = window->bound;
    extent.varies[window->dim] = true;
    extent.isFilled[window->dim] = intervalOf(window->length).low >= 1;
    return extent;
  }
  for (int64_t dim = 0; dim < model.dim(); ++dim) {
    extent.varies.push_back(bounded && !bounded->lengths[dim].isNone());
    extent.isFilled.push_back(extent.varies[dim] ? intervalOf(bounded->lengths[dim]).low >= 1 : model.size(dim) > 0);
  }
  return extent;
}

std::optional<Extent> Bounds::unite(const IValue& a, const IValue& b) {
  if (a.isList() != b.isList()) return std::nullopt;
  if (a.isList() && !Items::inList(a) && !Items::inList(b) && haveSameForm(a, b)) return std::nullopt;
  std::optional<Extent> extent = hasNoItems(a)   ? extentOf(b)
                                 : hasNoItems(b) ? extentOf(a)
                                                 : united(extentOf(a), extentOf(b));
  if (!extent) return std::nullopt;
  if (a.isList()) extent->varies[0] = true;
  if (hasNoItems(a) || hasNoItems(b)) extent->isFilled[0] = false;
  const auto varying = std::ranges::count(extent->varies, true);
  return (a.isList() ? varying == 1 : varying > 0) ? extent : std::nullopt;
}

IValue Bounds::conform(const IValue& value, const Extent& extent) {
  isUsed_ = true;
  if (value.isList()) {
    IValue stacked = stackedItems(value);
    if (stacked.isNone()) {
      std::vector<int64_t> sizes = extent.bounds;
      sizes[0] = 0;
      stacked = run("no_rows", {sizes, extent.dtype, extent.device});
    }
    return listOf(value.toList().elementType(), {Items{conform(stacked, extent)}.pack()});
  }
  Stack lengths = sizesOf(value);
  for (size_t dim = 0; dim < lengths.size(); ++dim) {
    if (!extent.varies[dim]) lengths[dim] = IValue();
  }
  const IValue held = run("held_at", {value, extent.bounds});
  const bool isView = modelOf(held).toTensor().is_alias_of(heldBy(value)->model.toTensor());
  return Bounded{isView ? held : standingFor(held, {value}), lengths}.pack();
}

IValue Bounds::modelFor(const IValue& value, const Extent& extent) {
  Stack lengths(extent.bounds.size());
  for (size_t dim = 0; dim < lengths.size(); ++dim) {
    if (extent.varies[dim]) lengths[dim] = box(Variable{.model = 0, .interval = {extent.isFilled[dim] ? 1. : 0.}});
  }
  const IValue tensor =
      Bounded{box(Variable{.model = at::empty(extent.bounds, extent.dtype), .device = extent.device}), lengths}.pack();
  return value.isList() ? withChildren(value, {Items{tensor}.pack()}) : tensor;
}

IValue Bounds::deliverable(const IValue& result) {
  return mapBounded(result, [&](const IValue& value) {
    if (!evaluator_.options_.givesRagged)
      throw Refusal("the size of a result follows the data; pad it to one size, and give its length beside it");
    if (!evaluator_.isFor(Reader::PyTorch)) return fetched(value);
    const auto bounded = Bounded::in(fetched(value));
    if (!bounded) throw Refusal("a result is a list whose length follows the data; stack it");
    Residue& residue = evaluator_.residue_;
    IValue cut = bounded->padded;
    for (int64_t dim = 0; dim < std::ssize(bounded->lengths); ++dim) {
      if (bounded->lengths[dim].isNone()) continue;
      // The type has its bounds, since a typed graph cannot say more.
      cut =
          Residue::declare(residue.match(aten::narrow, {cut, dim, 0, bounded->lengths[dim]})->output(), *tensorIn(cut));
    }
    return cut;
  });
}

}  // namespace cfopt

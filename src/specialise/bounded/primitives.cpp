// The primitives of operators/bounded/rules.cpp.
#include "operators/operators.h"
#include "specialise/evaluator.h"
#include "support/symbols.h"

namespace cfopt {
namespace {

constexpr double kLargestBound = 1 << 24;

int64_t boundOf(const IValue& value) {
  const double most = intervalOf(value).high;
  if (!(most <= kLargestBound)) {
    throw Refusal(
        "a size here follows the data, and nothing bounds it; state a bound where it is computed, as in "
        "`n.clamp(max=100)` or `min(n, 100)`");
  }
  return static_cast<int64_t>(std::max(most, -kLargestBound));
}

/// The number, known to be a size of at most `bound`.
IValue asSize(const IValue& length, int64_t bound) {
  const Variable* variable = unbox<Variable>(length);
  const auto most = static_cast<double>(bound);
  if (variable == nullptr || (variable->interval.low >= 0 && variable->interval.high <= most)) return length;
  Variable size = *variable;
  size.interval = size.interval & Interval{0, most};
  return box(std::move(size));
}

}  // namespace

std::optional<Stack> Bounds::tryPrimitive(const Node* node, const Stack& inputs) {
  const std::string_view name = isInRule_ && cf::isOurs(node->kind()) ? pureName(node) : "";
  if (name == "padded") return Stack{padded(inputs[0])};
  if (name == "bounded") return Stack{withSizes(inputs[0], childrenOf(inputs[1]))};
  if (name == "window")
    return Stack{Window{inputs[0], inputs[1].toInt(), inputs[2], inputs[3], inputs[4].toInt()}.pack()};
  if (name == "is_window") return Stack{Window::in(inputs[0]).has_value()};
  if (name == "bounds") return Stack{listOf(c10::IntType::get(), c10::fmap<IValue>(extentOf(inputs[0])->bounds))};
  if (name == "varies") return Stack{inputs[0].isCapsule()};
  if (name == "same") return Stack{linearFormOf(inputs[0]) == linearFormOf(inputs[1])};
  if (name == "most") return Stack{inputs[0].isInt() ? inputs[0] : boundOf(inputs[0])};
  if (name == "require" || name == "assume") {
    require(inputs[0], inputs[1].toStringRef(), name == "assume");
  } else if (name != "presume") {
    return std::nullopt;
  } else if (evaluator_.isFor(Reader::Kernel)) {
    require(inputs[0], "a kernel cannot follow this sample", /*isAssumed=*/true);
  }
  return Stack();
}

IValue Bounds::fetched(const IValue& tensor) {
  const auto window = Window::in(tensor);
  if (!window) return tensor;
  return standingFor(run("window_elements", {window->base, window->dim, window->start, window->length, window->bound}),
                     {tensor});
}

IValue Bounds::standingFor(const IValue& copy, const Stack& originals) {
  if (isBoundedTensor(copy)) {
    Stack parts = childrenOf(copy);
    parts[0] = standingFor(parts[0], originals);
    return withChildren(copy, std::move(parts));
  }
  Variable marked = *tensorIn(copy);
  std::vector<Value*> operands{marked.value};
  for (const IValue& original : originals) {
    if (const Variable* tensor = heldBy(original)) operands.push_back(tensor->value);
  }
  marked.base = copy;
  marked.row.reset();
  return Residue::declare(evaluator_.residue_.append(cf::stands_for, operands, 1)->output(), std::move(marked));
}

IValue Bounds::padded(const IValue& tensor) {
  const IValue elements = fetched(tensor);
  const auto bounded = Bounded::in(elements);
  return bounded ? bounded->padded : elements;
}

IValue Bounds::withSizes(IValue padded, const Stack& sizes) {
  const std::vector<int64_t> bounds = modelOf(padded).toTensor().sizes().vec();
  TORCH_CHECK(bounds.size() == sizes.size(), "its rank is not as expected");
  Stack lengths(sizes.size());
  for (int64_t dim = 0; dim < std::ssize(sizes); ++dim) {
    if (sizes[dim].isCapsule() && bounds[dim] > 0) {
      lengths[dim] = asSize(sizes[dim], bounds[dim]);
    } else if (sizes[dim].isInt() && sizes[dim].toInt() != bounds[dim]) {
      padded = evaluator_.call(aten::narrow, {padded, dim, 0, sizes[dim]});
    }
  }
  return std::ranges::all_of(lengths, &IValue::isNone) ? padded : Bounded{padded, lengths}.pack();
}

Stack Bounds::sizesOf(const IValue& tensor) {
  if (const auto window = Window::in(tensor)) {
    Stack sizes = sizesOf(window->base);
    sizes[window->dim] = asSize(window->length, window->bound);
    return sizes;
  }
  const auto bounded = Bounded::in(tensor);
  Stack sizes;
  for (const int64_t bound : heldBy(tensor)->model.toTensor().sizes()) {
    const bool varies = bounded && !bounded->lengths[sizes.size()].isNone();
    sizes.push_back(varies ? asSize(bounded->lengths[sizes.size()], bound) : bound);
  }
  return sizes;
}

IValue Bounds::listOf(const TypePtr& type, const Stack& items) {
  IValue list = c10::impl::GenericList(type);
  Lists::assign(list, items);
  evaluator_.lists_.noteCreated(list);
  return list;
}

void Bounds::require(const IValue& holds, const std::string& message, bool isAssumed) {
  const auto fail = [&]() -> Stack {
    Node* raise = evaluator_.appendRaise(message);
    if (isAssumed) raise->i_(cf::assumed, 1);
    throw Raises();
  };
  if (holds.isCapsule()) {
    auto selections = std::move(selections_);  // They outlive a branch that only raises.
    evaluator_.branch(nullptr, holds, [] { return Stack(); }, fail);
    selections_ = std::move(selections);
  } else if (!holds.toBool()) {
    isAssumed ? throw Refusal(message) : fail();
  }
}

}  // namespace cfopt

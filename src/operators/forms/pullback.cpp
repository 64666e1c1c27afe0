#include "operators/forms/pullback.h"

#include "operators/forms/totals.h"

namespace cfopt::forms {

std::optional<View> Pullback::target(const ArgumentKey& key) const {
  return call.raw(key).isTensor() ? targets_(call.input(key)) : std::nullopt;
}

std::optional<View> Pullback::targetInList(size_t position) const {
  return targets_(call.input(0)->node()->input(position));
}

void Pullback::add(const ArgumentKey& key, Code::Element term, int64_t weight) const {
  if (const auto sum = target(key))
    accumulate(code(), gradient.sizes, weight, {sum}, [&](const Index& index) { return Exprs{term(index)}; });
}

void Pullback::passOn(const ArgumentKey& key) const {
  if (const auto sum = target(key); sum && sum->buffer != gradient.buffer) code().add(*sum, gradient);
}

}  // namespace cfopt::forms

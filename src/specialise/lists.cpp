#include "specialise/lists.h"

#include "support/refusal.h"

namespace cfopt {

void Lists::noteCreated(const IValue& container) {
  births_.try_emplace(container.internalToPointer(), Birth{container, ++clock_});
}

void Lists::freeze(const IValue& container) {
  births_.erase(container.internalToPointer());
}

void Lists::prepareChange(const IValue& container) {
  const auto birth = births_.find(container.internalToPointer());
  if (birth == births_.end()) {
    throw Refusal("it changes a list or dict that the caller or another name may see", nullptr,
                  Refusal::Cure::Unrolling);
  }
  for (Scope& scope : scopes_) {
    if (scope.time < birth->second.time) continue;
    if (scope.isLoop || !container.isList()) {
      throw Refusal("it changes the length or contents of a container by the data; write into a tensor instead",
                    nullptr, Refusal::Cure::Unrolling);
    }
    const auto isThisList = [&](const Change& change) { return change.list.isSameIdentity(container); };
    if (std::ranges::none_of(scope.originals, isThisList))
      scope.originals.push_back({container, childrenOf(container)});
  }
}

void Lists::enter(bool isLoop) {
  scopes_.push_back({isLoop, ++clock_, {}});
}

Lists::Changes Lists::leave() {
  Changes changes = std::move(scopes_.back().originals);
  scopes_.pop_back();
  for (Change& change : changes) assign(change.list, std::exchange(change.elements, childrenOf(change.list)));
  return changes;
}

void Lists::unwindTo(size_t depth) {
  while (scopes_.size() > depth) leave();
}

void Lists::assign(const IValue& list, const Stack& elements) {
  const c10::impl::GenericList target = list.toList();
  target.clear();
  for (const IValue& element : elements) target.push_back(element);
}

}  // namespace cfopt

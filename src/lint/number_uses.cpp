#include "lint/number_uses.h"

#include <set>

#include "analysis/effects.h"

namespace cfopt::linter {
namespace {

/// `int`, `float` and `len` are not among them, since Python wants a true number from those.
bool givesSymbol(const Node* node) {
  static const std::set<std::string_view> names = {"item", "ScalarImplicit", "IntImplicit", "tolist",
                                                   "size", "numel",          "shape"};
  return names.contains(pureName(node));
}

bool takesSymbol(const torch::jit::Use& use) {
  static const std::set<std::string_view> takers = {"add", "sub", "mul", "div", "neg", "arange", "slice"};
  const Node* user = use.user;
  if (user->kind() == prim::ListUnpack || (user->kind() == aten::__getitem__ && use.offset == 0)) return true;
  if (!user->kind().is_aten()) return false;
  if (user->kind() == aten::slice && use.offset != 0 && !isTensor(user->input(0))) return false;  // Python's own list.
  return takers.contains(pureName(user)) || argumentNamed(user, "fill_value") == user->input(use.offset);
}

bool staysSymbol(const Value* value, std::unordered_set<const Value*>& seen) {
  if (isTensor(value) || !seen.insert(value).second) return true;
  return std::ranges::all_of(value->uses(), [&](const torch::jit::Use& use) {
    return takesSymbol(use) &&
           std::ranges::all_of(use.user->outputs(), [&](const Value* next) { return staysSymbol(next, seen); });
  });
}

}  // namespace

bool outlivesConditions(const Value* value) {
  std::unordered_set<const Value*> seen{value};
  for (std::vector<const Value*> pending{value}; !pending.empty();) {
    const Value* current = pending.back();
    pending.pop_back();
    const auto follow = [&](const Value* next) {
      if (seen.insert(next).second) pending.push_back(next);
    };
    for (const auto& [user, offset] : current->uses()) {
      const bool isYield = user->kind() == prim::Return;
      Node* control = isYield ? user->owningBlock()->owningNode() : user;
      if (control == nullptr) return true;
      if (control->kind() == prim::If) {
        if (isYield) follow(control->output(offset));
      } else if (control->kind() == prim::Loop) {
        const size_t conditions = isYield ? 1 : 2;
        if (offset < conditions) continue;
        follow(carryOf(control, offset - conditions).parameter);
        follow(control->output(offset - conditions));
      } else if (user->kind() != prim::RaiseException) {
        const auto givesTensors = [](const Value* result) { return holdsTensors(result->type()); };
        if (effectOf(user) != Effect::None || !writtenBy(user).empty() || user->outputs().empty()) return true;
        if (std::ranges::any_of(user->outputs(), givesTensors)) return true;
        std::ranges::for_each(user->outputs(), follow);
      }
    }
  }
  return false;
}

bool exportKeepsSymbol(const Value* value) {
  std::unordered_set<const Value*> seen;
  return givesSymbol(value->node()) && staysSymbol(value, seen);
}

}  // namespace cfopt::linter

#include "lint/entries.h"

#include "archive/methods.h"
#include "lint/callers.h"
#include "passes/pipeline.h"

namespace cfopt::linter {
namespace {

bool isCalledFromOutside(const torch::jit::Function& method, const std::set<std::string>& calledInside) {
  if (!method.isGraphFunction() || onlyPickles(method)) return false;
  return method.name() == "forward" || !calledInside.contains(method.name());
}

void addOwnMethods(const torch::jit::Module& module, const std::string& path, std::vector<Entry>& entries) {
  std::set<std::string> calledInside;
  for (torch::jit::Function* method : module.type()->methods()) {
    if (!method->isGraphFunction() || method->name() == "__setstate__") continue;
    Graph& graph = graphOf(*method);
    for (const torch::jit::Use& use : graph.inputs()[0]->uses()) {
      if (use.user->kind() == prim::CallMethod && use.offset == 0) calledInside.insert(use.user->s(attr::name));
    }
  }
  for (torch::jit::Function* method : module.type()->methods()) {
    if (isCalledFromOutside(*method, calledInside)) entries.push_back({method, module._ivalue(), path});
  }
}

void addBehindInterfaces(const torch::jit::Module& module, const std::string& path, std::vector<Entry>& entries) {
  const c10::ClassTypePtr type = module.type();
  for (size_t slot = 0; slot < type->numAttributes(); ++slot) {
    const IValue& child = module._ivalue()->getSlot(slot);
    if (!child.isModule()) continue;
    const std::string name = childPath(path, type->getAttributeName(slot));
    if (type->getAttribute(slot)->kind() == c10::TypeKind::InterfaceType)
      addOwnMethods(child.toModule(), name, entries);
    addBehindInterfaces(child.toModule(), name, entries);
  }
}

}  // namespace

std::vector<Entry> entriesOf(const torch::jit::Module& module, const std::string& name) {
  std::vector<Entry> entries;
  if (name.empty()) addOwnMethods(module, "", entries);
  if (entries.empty()) entries.push_back({&findMethod(module, name).function(), module._ivalue(), ""});
  addBehindInterfaces(module, "", entries);
  return entries;
}

}  // namespace cfopt::linter

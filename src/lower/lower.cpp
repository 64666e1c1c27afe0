// Runs the pipeline over the methods of a module.
#include "cfopt/lower.h"

#include <iomanip>
#include <set>

#include "archive/methods.h"
#include "lower/for_arguments.h"
#include "support/progress.h"

namespace cfopt {
namespace {

void printTimes(std::ostream& stream, const PassTimes& times, Target target) {
  std::chrono::duration<double> total{};
  const auto printRow = [&](const std::string& name, std::chrono::duration<double> time) {
    stream << std::fixed << std::setprecision(2) << std::setw(10) << time.count() * 1e3 << " ms  " << name << '\n';
  };
  for (const std::string& name : passNames(target)) {
    if (!times.contains(name)) continue;
    printRow(name, times.at(name));
    total += times.at(name);
  }
  printRow("total", total);
}

/// libtorch's own deep copy gives parameters that are not leaves, or that need no gradient.
void copyState(const torch::jit::Module& module) {
  const at::NoGradGuard noGrad;
  IValue::HashIdentityIValueMap copies;
  std::unordered_set<const c10::ivalue::Object*> seen;
  for (const torch::jit::Module& submodule : module.modules()) {
    c10::ivalue::Object& object = *submodule._ivalue();
    if (!seen.insert(&object).second) continue;
    for (size_t slot = 0; slot < object.slots().size(); ++slot) {
      const IValue& value = object.getSlot(slot);
      if (!value.isModule() && !value.isComplexDouble()) object.setSlot(slot, value.deepcopy(copies));
    }
  }
  for (const auto& [original, copy] : copies) {
    if (original.isTensor() && original.toTensor().defined() && original.toTensor().requires_grad()) {
      copy.toTensor().set_requires_grad(true);
    }
  }
}

std::vector<TypedMethod> methodsToLower(const torch::jit::Module& module, const LowerOptions& options) {
  if (!options.method) return allMethods(module);
  // Found first: GCC unwinds a half-built initializer list out of its scope.
  torch::jit::Function& function = findMethod(module, *options.method).function();
  return {{module.type(), &function}};
}

}  // namespace

std::string Remark::str() const {
  return location.str() + ": " + reason + (remedy.empty() ? "" : "; " + remedy);
}

std::vector<Remark> lowerInPlace(torch::jit::Module& module, const LowerOptions& options) {
  const std::vector<TypedMethod> methods = methodsToLower(module, options);
  // Every method is lowered from the originals before any is replaced, since callers inline their callees.
  std::vector<LoweredGraph> results;
  PassTimes times;
  const torch::jit::Function* specialised =
      options.arguments ? &findMethod(module, options.method.value_or("")).function() : nullptr;
  for (const TypedMethod& method : methods) {
    const std::string& name = method.function->qualname().qualifiedName();
    reportProgress("lowering method " + std::to_string(results.size() + 1) + " of " + std::to_string(methods.size()));
    if (options.printAfterAll != nullptr) *options.printAfterAll << "# Method " << name << '\n';
    torch::jit::CompilationUnit& unit = *method.type->compilation_unit();
    results.push_back(method.function == specialised || (specialised == nullptr && method.type == module.type())
                          ? lowerForArguments(*method.function, module, unit, options, &times)
                          : lowerFunction(*method.function, unit, options, &times));
  }

  std::vector<Remark> remarks;
  std::set<std::pair<std::string, int>> reported;
  for (size_t i = 0; i < methods.size(); ++i) {
    replaceMethod(methods[i], results[i].graph);
    for (Remark& remark : results[i].remarks) {
      // A submodule's setters, and the methods of PyTorch's own layers, count only where the top module calls them.
      const bool isPyTorchs = methods[i].type->name()->qualifiedName().starts_with("__torch__.torch.");
      if ((remark.concernsState || isPyTorchs) && methods[i].type != module.type()) continue;
      if (reported.emplace(remark.location.file, remark.location.line).second) remarks.push_back(std::move(remark));
    }
  }
  if (options.timePasses != nullptr) printTimes(*options.timePasses, times, options.target);
  return remarks;
}

Lowered lower(const torch::jit::Module& module, const LowerOptions& options) {
  Lowered lowered{module.clone(/*inplace=*/true), {}};
  if (!options.shareState) copyState(lowered.module);
  lowered.remarks = lowerInPlace(lowered.module, options);
  return lowered;
}

}  // namespace cfopt

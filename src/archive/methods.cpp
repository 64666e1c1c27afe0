#include "archive/methods.h"

#include <torch/csrc/jit/api/function_impl.h>

#include "cfopt/error.h"
#include "passes/pipeline.h"

namespace cfopt {
namespace {

bool isHidden(const torch::jit::Function& function) {
  return onlyPickles(function) || function.name().starts_with(kOriginalPrefix);
}

}  // namespace

bool onlyPickles(const torch::jit::Function& function) {
  return function.name() == "__getstate__" || function.name() == "__setstate__";
}

torch::jit::Method findMethod(const torch::jit::Module& module, const std::string& name) {
  const std::string wanted = name.empty() ? "forward" : name;
  if (auto method = module.find_method(wanted)) return *method;
  std::vector<std::string> names;
  for (const torch::jit::Method& method : module.get_methods()) {
    if (!isHidden(method.function())) names.push_back(method.name());
  }
  if (name.empty() && names.size() == 1) return module.get_method(names[0]);
  throw Error("the model has no method `" + wanted + "`; " +
              (names.empty() ? "script a module that has a `forward`, or a method marked @torch.jit.export"
                             : "choose one of its methods: " + c10::Join(", ", names)));
}

std::vector<TypedMethod> allMethods(const torch::jit::Module& module) {
  std::vector<TypedMethod> methods;
  std::unordered_set<const c10::ClassType*> seen;
  for (const torch::jit::Module& submodule : module.modules()) {
    if (!seen.insert(submodule.type().get()).second) continue;
    for (torch::jit::Function* function : submodule.type()->methods()) {
      if (function->isGraphFunction() && !isHidden(*function)) methods.push_back({submodule.type(), function});
    }
  }
  return methods;
}

void replaceMethod(const TypedMethod& method, const GraphPtr& graph) {
  const c10::QualifiedName name = method.function->qualname();
  const c10::FunctionSchema schema = method.function->getSchema();
  const auto unit = method.type->compilation_unit();
  method.type->unsafeRemoveMethod(name.name());
  unit->unsafeRemoveMethod(name);
  torch::jit::Function* replacement = unit->create_function(name, graph);
  replacement->setSchema(schema);
  useSimpleExecutor(*replacement);
  method.type->addMethod(replacement);
}

void useSimpleExecutor(torch::jit::Function& function) {
  torch::jit::toGraphFunction(function)._set_initial_executor_execution_mode(torch::jit::ExecutorExecutionMode::SIMPLE);
}

}  // namespace cfopt

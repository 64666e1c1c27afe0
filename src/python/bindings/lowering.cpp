#include <pybind11/stl.h>
#include <torch/csrc/jit/python/module_python.h>
#include <torch/csrc/jit/python/pybind_utils.h>

#include "archive/arguments.h"
#include "archive/exported/program.h"
#include "archive/methods.h"
#include "cfopt/archive.h"
#include "cfopt/jit_pass.h"
#include "lower/for_arguments.h"
#include "python/bindings/bindings.h"

namespace cfopt::python {
namespace {

using torch::jit::Module;
using torch::jit::StrongFunctionPtr;

std::pair<StrongFunctionPtr, std::vector<Remark>> lowerScript(const StrongFunctionPtr& original,
                                                              const LowerOptions& options) {
  torch::jit::Function& function = *original.function_;
  // The graph may name classes and functions of the original's unit, which must outlive it.
  std::shared_ptr<torch::jit::CompilationUnit> unit(new torch::jit::CompilationUnit(),
                                                    [keptAlive = original.cu_](auto* owned) { delete owned; });
  LoweredGraph lowered = lowerForArguments(function, std::nullopt, *unit, options);
  torch::jit::Function* result = unit->create_function(function.qualname(), lowered.graph);
  result->setSchema(function.getSchema());
  useSimpleExecutor(*result);
  return {StrongFunctionPtr(std::move(unit), result), std::move(lowered.remarks)};
}

struct Callee {
  Callee(const py::object& script, const std::string& method)
      : module(torch::jit::as_module(script)),
        function(module ? findMethod(*module, method).function() : *script.cast<StrongFunctionPtr>().function_) {}

  Callee(const Module& module, const std::string& method)
      : module(module), function(findMethod(module, method).function()) {}

  /// With the defaults, and without `self`. Keyword-only arguments follow the others.
  std::optional<Stack> convert(const std::optional<py::tuple>& arguments) const {
    if (!arguments) return std::nullopt;
    const auto self = module ? std::optional<IValue>(module->_ivalue()) : std::nullopt;
    const auto positional = [](const c10::Argument& each) {
      return c10::Argument(each.name(), each.type(), each.N(), each.default_value());
    };
    const auto schema =
        function.getSchema().cloneWithArguments(c10::fmap(function.getSchema().arguments(), positional));
    const Stack stack = torch::jit::createStackForSchema(schema, *arguments, py::kwargs(), self);
    return Stack(stack.begin() + (module ? 1 : 0), stack.end());
  }

  std::optional<Module> module;
  torch::jit::Function& function;
};

GraphPtr exportable(const LoweredGraph& lowered) {
  if (lowered.remarks.empty()) return lowered.graph;
  std::string message = "the model cannot be exported:";
  for (const Remark& remark : lowered.remarks) message += "\n" + remark.str();
  py::set_error(py::module_::import("cfopt._errors").attr("Refused"), message.c_str());
  throw py::error_already_set();
}

GraphPtr functionalGraphOf(const py::object& script, const std::string& method,
                           const std::optional<py::tuple>& arguments) {
  const Callee callee(script, method);
  return exportable(functionalGraphFor(callee.function, callee.module, callee.convert(arguments)));
}

GraphPtr boundedGraphOf(const py::object& script, const std::string& method, const py::tuple& arguments) {
  const Callee callee(script, method);
  return exportable(boundedGraphFor(callee.function, callee.module, *callee.convert(arguments)));
}

void setExampleOf(Module& module, const py::tuple& arguments) {
  setExample(module, *Callee(module, "forward").convert(arguments));
}

}  // namespace

void bindLowering(py::module_& module) {
  py::enum_<Target>(module, "Target").value("vmap", Target::Vmap).value("trace", Target::Trace);
  py::enum_<Strategy>(module, "Strategy")
      .value("auto", Strategy::Auto)
      .value("select", Strategy::Select)
      .value("functional", Strategy::Functional);
  py::class_<Remark>(module, "Remark").def("__str__", &Remark::str);
  py::class_<LowerOptions>(module, "LowerOptions")
      .def(py::init([](Target target, Strategy strategy, std::optional<std::string> method,
                       std::optional<std::vector<std::string>> passes, bool shareState) {
        return LowerOptions{target, strategy, std::move(method), std::move(passes), shareState};
      }))
      .def("set_arguments", [](LowerOptions& options, const py::object& script, const py::tuple& arguments) {
        options.arguments = Callee(script, options.method.value_or("")).convert(arguments);
      });

  module.def("load", [](const std::string& path) {
    const Archive archive = loadArchive(path);
    return std::pair(archive.module, archive.displaced.empty() ? "" : archive.displaced[0].device.str());
  });
  module.def("load_exported", [](const std::string& bytes) {
    std::istringstream stream(bytes);
    ZipReader zip(&stream);
    return loadExported(zip, "<ExportedProgram>").module;
  });
  module.def("pass_names", passNames);
  module.def("lower", lowerScript);
  module.def("lower", [](const Module& original, const LowerOptions& options) {
    Lowered lowered = lower(original, options);
    return std::pair(lowered.module, std::move(lowered.remarks));
  });
  py::class_<JitPass>(module, "JitPass").def(py::init());
  module.def("forget_plans", py::overload_cast<const Module&>(forgetPlans));
  module.def("forget_plans", [](const StrongFunctionPtr& function) { forgetPlans(*function.function_); });
  module.def("original_graph", [](const StrongFunctionPtr& function) { return originalGraph(*function.function_); });
  module.def("original_graph", [](const torch::jit::Method& method) { return originalGraph(method.function()); });
  module.def("functional_graph", functionalGraphOf, py::arg("script"), py::arg("method") = "",
             py::arg("arguments") = py::none());
  module.def("bounded_graph", boundedGraphOf);
  module.def("set_example", setExampleOf);
}

}  // namespace cfopt::python

// What capture needs to build TorchScript, beyond the graph methods that PyTorch binds.
#include <pybind11/stl.h>
#include <torch/csrc/jit/python/pybind.h>
#include <torch/csrc/jit/python/pybind_utils.h>

#include "archive/methods.h"
#include "python/bindings/bindings.h"
#include "support/location.h"

namespace cfopt::python {
namespace {

using torch::jit::Module;

struct Place {
  torch::jit::SourceRange range;
};

Place placeIn(const std::string& file, size_t line, const std::string& text, size_t start, size_t end) {
  return {{std::make_shared<torch::jit::Source>(text, file, line), start, end}};
}

Module newModule(const std::string& name) {
  Module module(c10::QualifiedName("__torch__.cfopt." + name), torch::jit::get_python_cu(), /*shouldMangle=*/true);
  module.register_attribute("training", c10::BoolType::get(), true);
  return module;
}

void addAttribute(Module& module, const std::string& name, const py::handle& value, bool isParameter, bool isBuffer) {
  if (py::isinstance<Module>(value)) return module.register_module(name, value.cast<Module>());
  // Not toTypeInferredIValue, which needs a symbol that PyTorch 2.16 hides.
  const IValue converted = torch::jit::toIValue(value, c10::AnyType::get());
  module.register_attribute(name, c10::unshapedType(converted.type()), converted, isParameter, isBuffer);
}

/// The first input of `graph` is the module.
void addForward(Module& module, const GraphPtr& graph) {
  const c10::QualifiedName name(*module.type()->name(), "forward");
  torch::jit::Function* function = module._ivalue()->compilation_unit()->create_function(name, graph);
  useSimpleExecutor(*function);
  module.type()->addMethod(function);
}

}  // namespace

void bindBuilding(py::module_& module) {
  py::class_<Place>(module, "Place").def(py::init(&placeIn)).def("mark", [](const Place& place, Node* node) {
    node->setSourceRange(place.range);
  });
  module.def("locate", [](const Node* node) { return locate(node).str(); });
  module.def("stack_trace", [](const Node* node) {
    const Location at = locate(node);
    return at.line > 0 ? c10::str("File \"", at.file, "\", line ", at.line, ", in forward\n    ",
                                  at.text.substr(std::min(at.text.find_first_not_of(" \t"), at.text.size())))
                       : "";
  });
  module.def("new_module", newModule);
  module.def("add_attribute", addAttribute);
  module.def("add_forward", addForward);
}

}  // namespace cfopt::python

#include <torch/csrc/Exceptions.h>
#include <torch/csrc/jit/python/module_python.h>
#include <torch/csrc/jit/python/pybind_utils.h>
#include <torch/csrc/jit/runtime/jit_exception.h>

#include "cfopt/error.h"
#include "cfopt/vmap.h"
#include "operators/numbers.h"
#include "operators/operators.h"
#include "python/bindings/bindings.h"
#include "runtime/cuda/launcher.h"
#include "runtime/interpreter.h"
#include "runtime/process.h"
#include "runtime/result_memory.h"
#include "support/errors.h"

namespace cfopt::python {
namespace {

BatchDims batchDimsFrom(const py::handle& given, const char* option) {
  if (given.is_none()) return std::nullopt;
  if (py::isinstance<py::int_>(given) && !py::isinstance<py::bool_>(given)) return {given.cast<int64_t>()};
  if (!py::isinstance<py::tuple>(given) && !py::isinstance<py::list>(given)) {
    throw Error(
        c10::str(option, " holds ", py::repr(given).cast<std::string>(), "; give an int, None, or a tuple of those"));
  }
  std::vector<BatchDims> elements;
  for (const py::handle& element : given) elements.push_back(batchDimsFrom(element, option));
  return BatchDims::each(std::move(elements));
}

Randomness randomnessFrom(const std::string& name) {
  if (name == "error") return Randomness::Error;
  if (name == "different") return Randomness::Different;
  if (name == "same") return Randomness::Same;
  throw Error("randomness is '" + name + "'; choose 'error', 'different' or 'same'");
}

at::Tensor makeJagged(const at::Tensor& values, const at::Tensor& offsets, int64_t dim) {
  const py::gil_scoped_acquire python;
  return py::module_::import("cfopt._trees").attr("jagged")(values, offsets, dim).cast<at::Tensor>();
}

template <typename Options, typename Make>
Compiled makeFromScript(const py::object& script, const Options& options, Make make) {
  if (const auto module = torch::jit::as_module(script)) return make(*module, options);
  return make(*script.cast<torch::jit::StrongFunctionPtr>().function_, options);
}

py::object run(const Compiled& compiled, Stack arguments, const torch::jit::Kwargs& keywords) {
  IValue result;
  try {
    const torch::PyWarningHandler toPython;
    const py::gil_scoped_release others;
    result = compiled(std::move(arguments), keywords);
  } catch (const Interrupted&) {
    throw py::error_already_set();
  } catch (python_error& error) {  // Of a hook on saved tensors.
    error.restore();
    throw py::error_already_set();
  } catch (const NotOneKernel& refusal) {
    py::set_error(py::module_::import("cfopt._errors").attr("Refused"), refusal.what());
    throw py::error_already_set();
  }
  return torch::jit::toPyObject(std::move(result));
}

py::object callFromPython(const Compiled& compiled, const py::tuple& positional, const py::dict& named) {
  const c10::FunctionSchema& schema = compiled.schema();
  Stack arguments =
      torch::jit::createStackForSchema(schema, positional, py::reinterpret_borrow<py::kwargs>(named), std::nullopt);
  torch::jit::Kwargs keywords;
  for (size_t i = positional.size(); i < arguments.size(); ++i)
    keywords.emplace(schema.arguments()[i].name(), arguments[i]);
  arguments.resize(positional.size());
  return run(compiled, std::move(arguments), keywords);
}

/// Takes tensors, ints and floats. An error of the program's own comes as a SampleError, with its parts as data.
py::object callCaptured(const Compiled& compiled, const py::tuple& inputs) {
  Stack arguments;
  arguments.reserve(inputs.size());
  for (const py::handle input : inputs) {
    arguments.push_back(THPVariable_Check(input.ptr()) ? IValue(THPVariable_Unpack(input.ptr()))
                        : PyFloat_Check(input.ptr())   ? IValue(input.cast<double>())
                                                       : IValue(input.cast<int64_t>()));
  }
  try {
    return run(compiled, std::move(arguments), {});
  } catch (const Error&) {
    throw;
  } catch (const py::error_already_set&) {
    throw;
  } catch (const std::exception& error) {
    const auto* located = dynamic_cast<const InSample*>(&error);
    const auto* raised = dynamic_cast<const torch::jit::JITException*>(&error);
    const py::object kind = py::module_::import("cfopt._errors").attr("SampleError");
    py::set_error(kind, kind(located != nullptr ? located->sample : 0,
                             raised != nullptr ? raised->getPythonClassName().value_or("") : "",
                             raised != nullptr ? raised->getOriginalMsg().value_or("") : messageOf(error)));
    throw py::error_already_set();
  }
}

}  // namespace

void bindCompiled(py::module_& module) {
  py::class_<Compiled>(module, "Compiled")
      .def("call", callFromPython)
      .def("call_captured", callCaptured)
      .def("explain", &Compiled::explain);

  module.def(
      "vmap",
      [](const py::object& script, const std::string& method, bool fullkernel, bool fastmath, const py::object& inDims,
         const py::object& outDims, const std::string& randomness, bool isRagged) {
        const VmapOptions options{{method, fullkernel, fastmath, hasPendingSignal},
                                  batchDimsFrom(inDims, "in_dims"),
                                  batchDimsFrom(outDims, "out_dims"),
                                  randomnessFrom(randomness),
                                  isRagged ? makeJagged : nullptr};
        return makeFromScript(script, options, [](auto& model, const auto& given) { return vmap(model, given); });
      },
      py::keep_alive<0, 1>());
  module.def(
      "compile",
      [](const py::object& script, const std::string& method, bool fullkernel, bool fastmath) {
        const CompileOptions options{method, fullkernel, fastmath, hasPendingSignal};
        return makeFromScript(script, options, [](auto& model, const auto& given) { return compile(model, given); });
      },
      py::keep_alive<0, 1>());
  module.def("is_under_transform", isUnderTransform);
  module.def("release_memory", releaseResultMemory);
  module.def("require_no_capture", requireNoCapture);
  module.def("number_operators", numberOperators);
  module.def("kernel_operators", [] {
    std::vector<std::string> names;
    for (const auto& [name, row] : allOperators()) {
      if (row->fitsKernels()) names.push_back(name);
    }
    return names;
  });
}

}  // namespace cfopt::python

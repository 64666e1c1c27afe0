#include "cfopt/error.h"
#include "cfopt/version.h"
#include "python/bindings/bindings.h"

PYBIND11_MODULE(_native, module) {
  module.doc() = "The C++ side of cfopt.";
  module.attr("version") = CFOPT_VERSION;
  pybind11::register_local_exception_translator([](std::exception_ptr thrown) {
    try {
      std::rethrow_exception(std::move(thrown));
    } catch (const cfopt::Error& error) {
      pybind11::set_error(pybind11::module_::import("cfopt._errors").attr("Error"), error.what());
    }
  });
  cfopt::python::bindLint(module);
  cfopt::python::bindLowering(module);
  cfopt::python::bindCompiled(module);
  cfopt::python::bindGuards(module);
  cfopt::python::bindBuilding(module);
  cfopt::python::connectCustomBackward();
}

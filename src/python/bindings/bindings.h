// The parts of cfopt._native, one file each.
#pragma once

#include <pybind11/pybind11.h>

namespace cfopt::python {

namespace py = pybind11;

void bindBuilding(py::module_& module);
void bindCompiled(py::module_& module);
void connectCustomBackward();
void bindGuards(py::module_& module);
/// Runs Python's signal handlers. What one raises stays set, for the caller to pass on.
bool hasPendingSignal();

void bindLint(py::module_& module);
void bindLowering(py::module_& module);

}  // namespace cfopt::python

// The parts of cfopt._native, one file each.
#pragma once

#include <pybind11/pybind11.h>

namespace cfopt::python {

void bindBuilding(pybind11::module_& module);
void bindCompiled(pybind11::module_& module);
void bindGuards(pybind11::module_& module);
void bindLint(pybind11::module_& module);
void bindLowering(pybind11::module_& module);

}  // namespace cfopt::python

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(Threads REQUIRED)

# Ends the configuration if `found` is false, naming the Debian package that is missing.
function(cfopt_require found package)
  if(NOT found)
    message(FATAL_ERROR "cf-opt needs ${package} to build, or the same from your distribution or conda-forge. "
      "docs/installing.md lists all that it needs.")
  endif()
endfunction()

find_package(LLVM 22.1 CONFIG QUIET PATHS /usr/lib/llvm-22)
cfopt_require("${LLVM_FOUND}" llvm-22-dev)
find_path(CFOPT_CLI11_INCLUDE_DIR CLI/CLI.hpp)
cfopt_require("${CFOPT_CLI11_INCLUDE_DIR}" libcli11-dev)
find_path(CFOPT_FMT_INCLUDE_DIR fmt/format.h)
cfopt_require("${CFOPT_FMT_INCLUDE_DIR}" libfmt-dev)
find_path(CFOPT_JSON_INCLUDE_DIR nlohmann/json.hpp)
cfopt_require("${CFOPT_JSON_INCLUDE_DIR}" nlohmann-json3-dev)
find_path(CFOPT_TOML_INCLUDE_DIR toml++/toml.h)
cfopt_require("${CFOPT_TOML_INCLUDE_DIR}" libtomlplusplus-dev)
include_directories(SYSTEM
  ${CFOPT_CLI11_INCLUDE_DIR} ${CFOPT_FMT_INCLUDE_DIR} ${CFOPT_JSON_INCLUDE_DIR} ${CFOPT_TOML_INCLUDE_DIR})
add_compile_definitions(FMT_HEADER_ONLY)

# libtorch comes from the torch package of that Python, so that both are the same build.
execute_process(COMMAND ${Python_EXECUTABLE} ${PROJECT_SOURCE_DIR}/tools/packaging/torch_requirement.py
  OUTPUT_VARIABLE CFOPT_TORCH_PACKAGE OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
if(NOT EXISTS "${CFOPT_TORCH_PACKAGE}/version.py")
  message(FATAL_ERROR "${Python_EXECUTABLE} has no torch. Install it there, or choose a Python with -DPython_EXECUTABLE.")
endif()
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${CFOPT_TORCH_PACKAGE}/version.py)
file(STRINGS ${CFOPT_TORCH_PACKAGE}/version.py version_line REGEX "^__version__")
string(REGEX MATCH "[0-9]+\\.[.0-9a-z]+" CFOPT_TORCH_VERSION "${version_line}")
if(CFOPT_TORCH_VERSION VERSION_LESS 2.10)
  message(FATAL_ERROR "cf-opt needs torch 2.10 or later, and ${CFOPT_TORCH_PACKAGE} is ${CFOPT_TORCH_VERSION}.")
endif()
find_path(CFOPT_TORCH_INCLUDE_DIR torch/csrc/jit/ir/ir.h HINTS ${CFOPT_TORCH_PACKAGE}/include REQUIRED)
find_library(CFOPT_C10_LIBRARY c10 HINTS ${CFOPT_TORCH_PACKAGE}/lib REQUIRED)
find_library(CFOPT_TORCH_CPU_LIBRARY torch_cpu HINTS ${CFOPT_TORCH_PACKAGE}/lib REQUIRED)
find_library(CFOPT_TORCH_PYTHON_LIBRARY torch_python HINTS ${CFOPT_TORCH_PACKAGE}/lib REQUIRED)

# The bindings take torch's own Python types, so they need its pybind11, which PyPI's torch brings along.
find_path(CFOPT_PYBIND11_INCLUDE_DIR pybind11/pybind11.h HINTS ${CFOPT_TORCH_INCLUDE_DIR})
cfopt_require("${CFOPT_PYBIND11_INCLUDE_DIR}" pybind11-dev)

# Only for the declarations of the driver's functions, which NVIDIA's Python packages have too.
execute_process(COMMAND ${Python_EXECUTABLE} -c "import sys; print(*filter(None, sys.path), sep=';')"
  OUTPUT_VARIABLE python_path OUTPUT_STRIP_TRAILING_WHITESPACE)
find_path(CFOPT_CUDA_INCLUDE_DIR cudaTypedefs.h HINTS ${python_path} PATHS /usr/local/cuda ENV CUDA_HOME
  PATH_SUFFIXES include targets/${CMAKE_SYSTEM_PROCESSOR}-linux/include nvidia/cu13/include nvidia/cuda_runtime/include)
if(NOT CFOPT_CUDA_INCLUDE_DIR)
  message(FATAL_ERROR "cf-opt needs cuda.h to build, though no GPU: pip install nvidia-cuda-runtime, or set CUDA_HOME.")
endif()

# Torch's own CMake package wants the CUDA toolkit when torch is a CUDA build; cf-opt links no CUDA library.
add_library(cfopt_torch INTERFACE)
target_include_directories(cfopt_torch SYSTEM INTERFACE
  ${CFOPT_TORCH_INCLUDE_DIR} ${CFOPT_TORCH_INCLUDE_DIR}/torch/csrc/api/include)
target_link_libraries(cfopt_torch INTERFACE ${CFOPT_TORCH_CPU_LIBRARY} ${CFOPT_C10_LIBRARY})

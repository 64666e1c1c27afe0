find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(Threads REQUIRED)

# libtorch comes from the torch package of that Python, so that both are the same build.
execute_process(
  COMMAND ${Python_EXECUTABLE} -c "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
  OUTPUT_VARIABLE CFOPT_TORCH_PACKAGE OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_path(CFOPT_TORCH_INCLUDE_DIR torch/csrc/jit/ir/ir.h HINTS ${CFOPT_TORCH_PACKAGE}/include REQUIRED)
find_library(CFOPT_C10_LIBRARY c10 HINTS ${CFOPT_TORCH_PACKAGE}/lib REQUIRED)
find_library(CFOPT_TORCH_CPU_LIBRARY torch_cpu HINTS ${CFOPT_TORCH_PACKAGE}/lib REQUIRED)
find_library(CFOPT_TORCH_PYTHON_LIBRARY torch_python HINTS ${CFOPT_TORCH_PACKAGE}/lib REQUIRED)

# Torch's own CMake package wants the CUDA toolkit when torch is a CUDA build; cf-opt links no CUDA library.
add_library(cfopt_torch INTERFACE)
target_include_directories(cfopt_torch SYSTEM INTERFACE
  ${CFOPT_TORCH_INCLUDE_DIR} ${CFOPT_TORCH_INCLUDE_DIR}/torch/csrc/api/include)
target_link_libraries(cfopt_torch INTERFACE ${CFOPT_TORCH_CPU_LIBRARY} ${CFOPT_C10_LIBRARY})

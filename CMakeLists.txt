cmake_minimum_required(VERSION 3.25)
project(cfopt VERSION 0.1.0 LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_LINK_DEPENDS_NO_SHARED ON)
if(NOT CMAKE_BUILD_TYPE)
  # Time goes to generated code and to ATen, so a higher level would only slow the build.
  add_compile_options(-O1)
endif()
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)

option(CFOPT_UNITY "Compile the files of a folder as one: a faster first build, and slower edits" ON)
option(CFOPT_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
if(CFOPT_SANITIZE)
  # LLVM is built without run-time type information, which the vptr check needs.
  add_compile_options(-fsanitize=address,undefined -fno-sanitize=vptr -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=address,undefined)
endif()

include(cmake/Dependencies.cmake)
include(cmake/Targets.cmake)

# The kernel IR. Needs neither libtorch nor LLVM.
add_library(cfopt_kernel STATIC)
cfopt_sources(cfopt_kernel src/kernel)

# Analysis, passes, archives, lint and the cf:: operators. Needs libtorch, and neither LLVM nor Python.
add_library(cfopt_core SHARED)
cfopt_sources(cfopt_core src/support src/operators src/analysis passes src/regions src/specialise src/archive src/lower
  src/verify src/lint)
cfopt_uses_torch(cfopt_core)
target_link_libraries(cfopt_core PRIVATE cfopt_kernel)

# Registers the pipeline as a JIT pass for as long as it is loaded.
add_library(cfopt_jit_pass SHARED tools/jit_pass/register.cpp)
cfopt_uses_torch(cfopt_jit_pass)
target_link_libraries(cfopt_jit_pass PRIVATE cfopt_core)

# The back ends. They need LLVM, and not libtorch.
add_subdirectory(src/codegen)

# From TorchScript to kernels, and running batches.
add_subdirectory(src/runtime/cuda)
add_subdirectory(src/runtime)

add_executable(cf-opt)
cfopt_sources(cf-opt tools/cf-opt)
cfopt_uses_torch(cf-opt)
target_link_libraries(cf-opt PRIVATE cfopt_core cfopt_runtime)

add_subdirectory(src/python)

include(cmake/Install.cmake)

option(BUILD_TESTING "Define the tests, which need GoogleTest" ${PROJECT_IS_TOP_LEVEL})
if(BUILD_TESTING)
  enable_testing()
  add_subdirectory(test)
endif()

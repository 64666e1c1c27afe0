# Helpers shared by the targets of this project.

include_directories(${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)
foreach(prefix IN LISTS CMAKE_PREFIX_PATH)
  include_directories(SYSTEM ${prefix}/include)
  list(APPEND CMAKE_BUILD_RPATH ${prefix}/lib)
  add_link_options(LINKER:-rpath-link,${prefix}/lib)
endforeach()

file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/include/cfopt/version.h
  CONTENT "#pragma once\n\n#define CFOPT_VERSION \"${PROJECT_VERSION}\"\n")
include_directories(${PROJECT_BINARY_DIR}/include)

# Gives `target` the C++ files below the given folders of the project. Even with a precompiled header each file costs
# seconds, so those of one folder are compiled as one: their file-local names must differ.
function(cfopt_sources target)
  list(TRANSFORM ARGN REPLACE "(.+)" "${PROJECT_SOURCE_DIR}/\\1/*.cpp")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${ARGN})
  target_sources(${target} PRIVATE ${sources})
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${CFOPT_UNITY} UNITY_BUILD_MODE GROUP)
  foreach(source IN LISTS sources)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(RELATIVE_PATH folder BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
    string(MAKE_C_IDENTIFIER ${folder} group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()

# libtorch's headers take 20 s a file, so every target shares one precompiled copy.
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/precompiled.cpp CONTENT "")
add_library(cfopt_precompiled OBJECT ${PROJECT_BINARY_DIR}/precompiled.cpp)
target_link_libraries(cfopt_precompiled PRIVATE cfopt_torch)
target_precompile_headers(cfopt_precompiled PRIVATE
  <torch/csrc/jit/ir/ir.h> <torch/csrc/jit/api/module.h> <ATen/ATen.h> <filesystem> <ranges> <span> <map> <set>)

function(cfopt_uses_torch target)
  target_link_libraries(${target} PRIVATE cfopt_torch)
  # The header is only valid under the flags that it was compiled with.
  set_target_properties(${target} PROPERTIES DEFINE_SYMBOL "")
  target_compile_options(${target} PRIVATE -fPIC)
  # GCC reports an overflow in the destructor of c10::IValue that is not there.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-stringop-overflow>)
  target_precompile_headers(${target} REUSE_FROM cfopt_precompiled)
endfunction()

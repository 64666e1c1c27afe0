find_package(GTest CONFIG REQUIRED)
add_custom_target(tests)

# One program per library, made of the C++ files below the given folders.
function(cfopt_test name library)
  add_executable(${name} EXCLUDE_FROM_ALL)
  cfopt_sources(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE ${library} GTest::gtest_main)
  add_test(NAME ${name} COMMAND ${name} --gtest_brief=1)
  add_dependencies(tests ${name})
endfunction()

# An interpreter for PTX, and with it stand-in CUDA devices. Those need a PyTorch that has none of its own.
add_library(cfopt_ptx STATIC EXCLUDE_FROM_ALL)
cfopt_sources(cfopt_ptx test/device/ptx)
target_compile_options(cfopt_ptx PRIVATE -O2 -frounding-math)
if(NOT EXISTS ${CFOPT_TORCH_PACKAGE}/lib/libtorch_cuda.so AND CFOPT_TORCH_VERSION VERSION_GREATER_EQUAL 2.14)
  add_library(cfopt_stand_in SHARED EXCLUDE_FROM_ALL)
  cfopt_sources(cfopt_stand_in test/device/stand_in)
  cfopt_uses_torch(cfopt_stand_in)
  target_link_libraries(cfopt_stand_in PRIVATE cfopt_ptx)
  add_dependencies(tests cfopt_stand_in)
endif()

cfopt_test(codegen_test cfopt_codegen test/kernel test/codegen)
add_library(cfopt_mock_driver SHARED codegen/mock_driver.c)
target_include_directories(cfopt_mock_driver SYSTEM PRIVATE ${CFOPT_CUDA_INCLUDE_DIR})
target_link_libraries(codegen_test PRIVATE cfopt_cuda cfopt_mock_driver cfopt_ptx GTest::gmock)
target_compile_definitions(codegen_test PRIVATE
  CFOPT_MOCK_DRIVER="$<TARGET_FILE:cfopt_mock_driver>" CFOPT_C_COMPILER="${CMAKE_C_COMPILER}"
  CFOPT_TESTS="${CMAKE_CURRENT_SOURCE_DIR}")
set_tests_properties(codegen_test PROPERTIES ENVIRONMENT CFOPT_CACHE_DIR=)

cfopt_test(core_test cfopt_runtime test/analysis test/passes test/specialise test/regions test/fuzz)
target_sources(core_test PRIVATE ${PROJECT_SOURCE_DIR}/tools/cf-opt/spec.cpp)
target_compile_definitions(core_test PRIVATE CFOPT_TESTS="${CMAKE_CURRENT_SOURCE_DIR}")
cfopt_uses_torch(core_test)
set_tests_properties(core_test PROPERTIES ENVIRONMENT CFOPT_VERIFY_PASSES=1)

add_executable(jit_pass_example EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/docs/examples/jit_pass.cpp)
cfopt_uses_torch(jit_pass_example)
target_link_libraries(jit_pass_example PRIVATE cfopt_core)
add_dependencies(tests jit_pass_example)

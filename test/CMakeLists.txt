find_package(GTest CONFIG REQUIRED)
add_custom_target(tests)

# One program per library, made of the C++ files below the given folders.
function(cfopt_test name library)
  cfopt_sources(sources ${ARGN})
  add_executable(${name} EXCLUDE_FROM_ALL ${sources})
  target_link_libraries(${name} PRIVATE ${library} GTest::gtest_main)
  add_test(NAME ${name} COMMAND ${name} --gtest_brief=1)
  add_dependencies(tests ${name})
endfunction()

cfopt_test(codegen_test cfopt_codegen test/kernel test/codegen)
set_tests_properties(codegen_test PROPERTIES ENVIRONMENT CFOPT_CACHE_DIR=)

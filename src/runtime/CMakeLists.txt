add_library(cfopt_runtime SHARED)
cfopt_sources(cfopt_runtime src/translate src/runtime)
cfopt_uses_torch(cfopt_runtime)
target_link_libraries(cfopt_runtime PUBLIC cfopt_core cfopt_codegen cfopt_cuda)
# GCC reports an overflow in the destructor of c10::IValue that is not there.
target_compile_options(cfopt_runtime PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-stringop-overflow>)

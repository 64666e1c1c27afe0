add_library(cfopt_runtime SHARED)
cfopt_sources(cfopt_runtime src/translate src/runtime)
cfopt_uses_torch(cfopt_runtime)
target_link_libraries(cfopt_runtime PUBLIC cfopt_core cfopt_codegen cfopt_cuda)

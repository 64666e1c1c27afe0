cfopt_sources(runtime_sources src/runtime)
add_library(cfopt_runtime SHARED ${runtime_sources})
cfopt_uses_torch(cfopt_runtime)
target_link_libraries(cfopt_runtime PUBLIC cfopt_core cfopt_codegen)

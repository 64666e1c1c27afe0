llvm_map_components_to_libnames(llvm_libraries core orcjit passes native NVPTXCodeGen NVPTXDesc NVPTXInfo irreader linker)

add_library(cfopt_codegen SHARED)
cfopt_sources(cfopt_codegen src/codegen)
target_include_directories(cfopt_codegen SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
target_link_libraries(cfopt_codegen PRIVATE $<LINK_LIBRARY:WHOLE_ARCHIVE,cfopt_kernel> ${llvm_libraries} Threads::Threads ${CMAKE_DL_LIBS})
# Numba and Triton load their own LLVM, so ours must not be visible.
target_link_options(cfopt_codegen PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(cfopt_codegen PROPERTIES LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

# Most files of the back ends build LLVM IR, whose headers take seconds each time.
target_precompile_headers(cfopt_codegen PRIVATE <llvm/IR/IRBuilder.h> <llvm/IR/Module.h> <fmt/format.h> <map> <set>)

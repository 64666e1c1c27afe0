Python_add_library(cfopt_python MODULE)
cfopt_sources(cfopt_python src/python/bindings)
set(package_dir ${PROJECT_BINARY_DIR}/python/cfopt)
set_target_properties(cfopt_python PROPERTIES OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package_dir})
cfopt_uses_torch(cfopt_python)
target_include_directories(cfopt_python SYSTEM PRIVATE ${CFOPT_PYBIND11_INCLUDE_DIR})
target_compile_options(cfopt_python PRIVATE -Wno-attributes)
target_link_libraries(cfopt_python PRIVATE cfopt_core cfopt_runtime ${CFOPT_TORCH_PYTHON_LIBRARY})

# Links rather than copies, so that an edit to Python needs no build.
file(MAKE_DIRECTORY ${package_dir})
file(GLOB package_files CONFIGURE_DEPENDS cfopt/[a-z]* cfopt/_[a-z]* cfopt/__init__.py cfopt/__main__.py)
foreach(file IN LISTS package_files)
  cmake_path(GET file FILENAME name)
  file(CREATE_LINK ${file} ${package_dir}/${name} SYMBOLIC)
endforeach()
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/python/_cfopt_install/torch_release.txt CONTENT "${CFOPT_TORCH_VERSION}\n")
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/_cfopt_install/__init__.py
  ${PROJECT_BINARY_DIR}/python/_cfopt_install/__init__.py SYMBOLIC)

# What `cmake --install` and a wheel hold. In a wheel, everything lies inside the Python package.
include(CMakePackageConfigHelpers)

set(libraries cfopt_core cfopt_codegen cfopt_cuda cfopt_runtime cfopt_jit_pass)
if(SKBUILD)
  set(home cfopt/)
  set(CFOPT_PYTHON_INSTALL_DIR .)
  set(outside_libraries "")  # The package loads torch's libraries from wherever torch is.
else()
  set(home "")
  set(CFOPT_PYTHON_INSTALL_DIR lib/python${Python_VERSION_MAJOR}.${Python_VERSION_MINOR}/site-packages
    CACHE STRING "Where the cfopt package goes, relative to the prefix")
  cmake_path(GET CFOPT_TORCH_CPU_LIBRARY PARENT_PATH torch_libraries)
  set(outside_libraries ${torch_libraries} ${CMAKE_BUILD_RPATH})
endif()

file(RELATIVE_PATH package_to_libraries /${CFOPT_PYTHON_INSTALL_DIR}/cfopt /${home}lib)
set_target_properties(${libraries} cf-opt PROPERTIES INSTALL_RPATH "$ORIGIN/../lib;${outside_libraries}")
set_target_properties(cfopt_python PROPERTIES INSTALL_RPATH "$ORIGIN/${package_to_libraries};${outside_libraries}")

install(TARGETS cf-opt ${libraries} RUNTIME DESTINATION ${home}bin LIBRARY DESTINATION ${home}lib)
install(TARGETS cfopt_python LIBRARY DESTINATION ${CFOPT_PYTHON_INSTALL_DIR}/cfopt)
install(DIRECTORY src/python/cfopt src/python/_cfopt_install DESTINATION ${CFOPT_PYTHON_INSTALL_DIR}
  PATTERN __pycache__ EXCLUDE)
install(FILES ${PROJECT_BINARY_DIR}/python/_cfopt_install/torch_release.txt
  DESTINATION ${CFOPT_PYTHON_INSTALL_DIR}/_cfopt_install)

if(SKBUILD)
  # The notices of the code that the wheel holds, as Debian's packages carry them. LLVM's refers to the Apache licence.
  set(notices ${SKBUILD_METADATA_DIR}/licenses/third-party)
  foreach(package llvm-22-dev libcli11-dev libfmt-dev libtomlplusplus-dev libzstd-dev nlohmann-json3-dev)
    install(FILES /usr/share/doc/${package}/copyright DESTINATION ${notices} RENAME ${package} OPTIONAL)
  endforeach()
  install(FILES /usr/share/common-licenses/Apache-2.0 DESTINATION ${notices} OPTIONAL)
else()
  install(DIRECTORY include/cfopt ${PROJECT_BINARY_DIR}/include/cfopt DESTINATION include)
  get_target_property(torch_includes cfopt_torch INTERFACE_INCLUDE_DIRECTORIES)
  get_target_property(torch_libraries cfopt_torch INTERFACE_LINK_LIBRARIES)
  configure_package_config_file(cmake/cfoptConfig.cmake.in cfoptConfig.cmake INSTALL_DESTINATION lib/cmake/cfopt)
  write_basic_package_version_file(cfoptConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
  install(FILES ${PROJECT_BINARY_DIR}/cfoptConfig.cmake ${PROJECT_BINARY_DIR}/cfoptConfigVersion.cmake
    DESTINATION lib/cmake/cfopt)
endif()

# The launch code is a library of its own, so that it can go to a machine that has neither libtorch nor LLVM.
find_path(CFOPT_CUDA_INCLUDE_DIR cudaTypedefs.h REQUIRED
  PATHS /usr/local/cuda ENV CUDA_HOME PATH_SUFFIXES include targets/${CMAKE_SYSTEM_PROCESSOR}-linux/include)
add_library(cfopt_cuda SHARED driver.c)
target_include_directories(cfopt_cuda SYSTEM PRIVATE ${CFOPT_CUDA_INCLUDE_DIR})
target_link_libraries(cfopt_cuda PRIVATE Threads::Threads ${CMAKE_DL_LIBS})

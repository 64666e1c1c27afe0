# The launch code is a library of its own, so that it can go to a machine that has neither libtorch nor LLVM.
add_library(cfopt_cuda SHARED driver.c)
target_include_directories(cfopt_cuda SYSTEM PRIVATE ${CFOPT_CUDA_INCLUDE_DIR})
target_link_libraries(cfopt_cuda PRIVATE Threads::Threads ${CMAKE_DL_LIBS})

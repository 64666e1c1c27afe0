/* Launches cf-opt's PTX through NVIDIA's driver, which it loads at run time. Plain C, with no libtorch and no LLVM.
 * Any thread may call any function. Those that fail leave a message for cfopt_cuda_error. */
#pragma once

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct cfopt_cuda_kernel cfopt_cuda_kernel;

/* Why the last call on this thread failed. */
const char* cfopt_cuda_error(void);

/* Loads what `cf-opt emit --format ptx` wrote into the primary context of a device, which is the one PyTorch uses.
 * Gives null on failure. The kernel is never unloaded, since a CUDA graph may hold on to it. */
cfopt_cuda_kernel* cfopt_cuda_load(const char* ptx, int device);

/* The device memory that a launch needs for itself. It is often none. */
int64_t cfopt_cuda_workspace_bytes(const cfopt_cuda_kernel* kernel, int64_t samples);

#define CFOPT_CUDA_DONE (-1)
#define CFOPT_CUDA_FAILED (-2)

/* Queues a batch on `stream`, a CUstream. There is a device pointer and a sample stride, in elements, for each of the
 * kernel's `count` buffers. Only a kernel that can raise waits for the stream.
 * Gives CFOPT_CUDA_DONE, CFOPT_CUDA_FAILED, or the lowest sample that raised. */
int64_t cfopt_cuda_launch(const cfopt_cuda_kernel* kernel, int count, void* const* buffers, const int64_t* strides,
                          int64_t samples, void* workspace, void* stream);

/* Gives 1 if a CUDA graph is capturing `stream` on that device, 0 if not, or CFOPT_CUDA_FAILED. */
int cfopt_cuda_is_capturing(int device, void* stream);

#ifdef __cplusplus
}
#endif

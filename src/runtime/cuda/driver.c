#include "runtime/cuda/driver.h"

#include <cuda.h>
#include <dlfcn.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

enum {
  kNewestFormat = 2,
  kMostBuffersInParameters = 250,  // More go in a table in the workspace.
  kCounterBytes = 16,              // The lowest failed sample, and the last sample taken.
  kAlignment = 256,                // Of the parts of the workspace: the counters, the table and the scratch memory.
  kMostScratch = 256 << 20         // More would only add threads that wait for memory.
};

// clang-format off
#define DRIVER_FUNCTIONS(X) \
  X(cuInit) X(cuGetErrorString) X(cuDeviceGet) X(cuDeviceGetAttribute) X(cuDevicePrimaryCtxRetain) \
  X(cuCtxPushCurrent) X(cuCtxPopCurrent) X(cuModuleLoadDataEx) X(cuModuleGetFunction) \
  X(cuOccupancyMaxActiveBlocksPerMultiprocessor) X(cuStreamIsCapturing) X(cuMemsetD8Async) X(cuLaunchKernel) \
  X(cuMemcpyHtoDAsync) X(cuMemcpyDtoHAsync) X(cuStreamSynchronize)
// clang-format on

// cuda.h renames some functions to their current version, and these macros follow it.
#define QUOTED(name) #name
#define DECLARE(name) __typeof__(name)*(name);
#define RESOLVE(name) \
  if ((driver.name = (__typeof__(name)*)dlsym(library, QUOTED(name))) == NULL) missing = QUOTED(name);
#define CALL(name, ...) succeeded(driver.name(__VA_ARGS__), #name)

static struct {
  DRIVER_FUNCTIONS(DECLARE)
} driver;
static char driverProblem[512];
static _Thread_local char lastError[2048];

struct cfopt_cuda_kernel {
  CUcontext context;
  CUfunction function;
  int buffers, threads, checks, refills, persistent, samplesInBlock;
  int64_t scratchBytes, residentBlocks;
};

__attribute__((format(printf, 1, 2))) static bool fail(const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(lastError, sizeof lastError, format, arguments);
  va_end(arguments);
  return false;
}

static const char* describe(CUresult result) {
  const char* text = NULL;
  driver.cuGetErrorString(result, &text);
  return text != NULL ? text : "unknown error";
}

static bool succeeded(CUresult result, const char* call) {
  return result == CUDA_SUCCESS || fail("CUDA error %d in %s: %s", (int)result, call, describe(result));
}

static void openDriver(void) {
  const char* chosen = getenv("CFOPT_CUDA_DRIVER");
  void* library = dlopen(chosen != NULL ? chosen : "libcuda.so.1", RTLD_NOW);
  if (library == NULL) {
    snprintf(driverProblem, sizeof driverProblem, "cannot load the CUDA driver: %s; install NVIDIA's driver",
             dlerror());
    return;
  }
  const char* missing = NULL;
  DRIVER_FUNCTIONS(RESOLVE)
  if (missing != NULL) snprintf(driverProblem, sizeof driverProblem, "the CUDA driver has no %s; update it", missing);
}

static bool hasDriver(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, openDriver);
  return driverProblem[0] == 0 ? CALL(cuInit, 0) : fail("%s", driverProblem);
}

struct Place {
  int ordinal;
  CUdevice device;
  CUcontext context;  // The primary one, which PyTorch uses.
};

static bool findPlace(int ordinal, struct Place* place) {
  place->ordinal = ordinal;
  return hasDriver() && CALL(cuDeviceGet, &place->device, ordinal) &&
         CALL(cuDevicePrimaryCtxRetain, &place->context, place->device);
}

static void leaveContext(void) {
  CUcontext left = NULL;
  driver.cuCtxPopCurrent(&left);
}

static bool loadFunction(cfopt_cuda_kernel* kernel, const char* ptx, const char* name, CUdevice device) {
  char log[1024] = "";
  CUjit_option options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  void* values[] = {log, (void*)sizeof log};
  CUmodule module = NULL;
  const CUresult loaded = driver.cuModuleLoadDataEx(&module, ptx, 2, options, values);
  if (loaded != CUDA_SUCCESS) {
    return fail("the CUDA driver rejects the kernel: %s; check that neither it nor the GPU is older than the PTX. %s",
                describe(loaded), log);
  }
  int processors = 0, blocksOnEach = 0;
  if (!CALL(cuModuleGetFunction, &kernel->function, module, name) ||
      !CALL(cuDeviceGetAttribute, &processors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device) ||
      !CALL(cuOccupancyMaxActiveBlocksPerMultiprocessor, &blocksOnEach, kernel->function, kernel->threads, 0)) {
    return false;
  }
  kernel->residentBlocks = (int64_t)processors * blocksOnEach;
  return true;
}

static bool load(cfopt_cuda_kernel* kernel, const char* ptx, int ordinal) {
  char name[256];
  int format = 0;
  // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): the numbers are checked below.
  const int fields = sscanf(ptx,
                            "// cf-opt launch %d: name %255s buffers %d threads %d checks %d refills %d persistent %d "
                            "scratch %" SCNd64 " samples %d",
                            &format, name, &kernel->buffers, &kernel->threads, &kernel->checks, &kernel->refills,
                            &kernel->persistent, &kernel->scratchBytes, &kernel->samplesInBlock);
  if (format == 1) kernel->samplesInBlock = kernel->threads;
  if (format < 1 || format > kNewestFormat || fields != (format == 1 ? 8 : 9) || kernel->buffers < 0 ||
      kernel->threads <= 0 || kernel->scratchBytes < 0 || kernel->samplesInBlock <= 0) {
    return fail("this PTX is not from this version of cf-opt or an earlier one; emit it again");
  }
  struct Place place;
  if (!findPlace(ordinal, &place) || !CALL(cuCtxPushCurrent, place.context)) return false;
  kernel->context = place.context;
  const bool loaded = loadFunction(kernel, ptx, name, place.device);
  leaveContext();
  return loaded;
}

static int64_t lesser(int64_t a, int64_t b) {
  return a < b ? a : b;
}

// Each block strides over the batch, so any grid is enough.
static int64_t blocksFor(const cfopt_cuda_kernel* kernel, int64_t samples) {
  const int64_t most = kernel->persistent ? kernel->residentBlocks : INT32_MAX;
  int64_t blocks = lesser((samples - 1) / kernel->samplesInBlock + 1, most);
  if (kernel->scratchBytes > 0) blocks = lesser(blocks, kMostScratch / kernel->threads / kernel->scratchBytes);
  return blocks > 0 ? blocks : 1;
}

static int64_t tableBytes(const cfopt_cuda_kernel* kernel) {
  return kernel->buffers > kMostBuffersInParameters ? 2 * (int64_t)sizeof(int64_t) * kernel->buffers : 0;
}

static int64_t scratchOffset(const cfopt_cuda_kernel* kernel) {
  return kAlignment + (tableBytes(kernel) + kAlignment - 1) / kAlignment * kAlignment;
}

static bool isOutsideCapture(CUstream stream, const char* otherwise) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  return CALL(cuStreamIsCapturing, stream, &status) &&
         (status == CU_STREAM_CAPTURE_STATUS_NONE || fail("%s, or call it outside the capture", otherwise));
}

struct Batch {
  void* const* buffers;
  const int64_t* strides;
  int64_t samples;
  CUdeviceptr workspace;
  CUstream stream;
};

// The driver has read pageable memory by the time that it returns, but a CUDA graph would read it at each replay.
static bool sendTable(const cfopt_cuda_kernel* kernel, const struct Batch* batch, CUdeviceptr table) {
  if (!isOutsideCapture(
          batch->stream,
          "a CUDA graph cannot capture a kernel that takes more than 250 tensors; stack some of them into one"))
    return false;
  int64_t (*entries)[2] = calloc(kernel->buffers, sizeof *entries);
  if (entries == NULL) return fail("out of memory");
  for (int i = 0; i < kernel->buffers; ++i) {
    entries[i][0] = (int64_t)batch->buffers[i];
    entries[i][1] = batch->strides[i];
  }
  const bool sent = CALL(cuMemcpyHtoDAsync, table, entries, tableBytes(kernel), batch->stream);
  free(entries);
  return sent;
}

static bool enqueue(const cfopt_cuda_kernel* kernel, const struct Batch* batch, int64_t* lowestFailure) {
  CUstream stream = batch->stream;
  if (kernel->checks &&
      !isOutsideCapture(stream,
                        "a kernel that can raise must wait for the GPU, so a CUDA graph cannot capture it. So must a "
                        "backward kernel that looks out for ties, infinite factors or singular matrices. Remove the "
                        "raise statements, asserts and data-dependent indices, or those operators")) {
    return false;
  }
  CUdeviceptr counters = batch->workspace, table = counters + kAlignment, scratch = counters + scratchOffset(kernel);
  void* parameters[3 + 2 * kMostBuffersInParameters] = {(void*)&batch->samples, &counters, &scratch, &table};
  if (tableBytes(kernel) > 0 && !sendTable(kernel, batch, table)) return false;
  for (int i = 0; tableBytes(kernel) == 0 && i < kernel->buffers; ++i) {
    parameters[3 + 2 * i] = (void*)&batch->buffers[i];
    parameters[4 + 2 * i] = (void*)&batch->strides[i];
  }
  if ((kernel->checks || kernel->refills) && !CALL(cuMemsetD8Async, counters, 0xff, kCounterBytes, stream))
    return false;
  const unsigned blocks = blocksFor(kernel, batch->samples);
  if (!CALL(cuLaunchKernel, kernel->function, blocks, 1, 1, kernel->threads, 1, 1, 0, stream, parameters, NULL))
    return false;
  return !kernel->checks || (CALL(cuMemcpyDtoHAsync, lowestFailure, counters, sizeof *lowestFailure, stream) &&
                             CALL(cuStreamSynchronize, stream));
}

const char* cfopt_cuda_error(void) {
  return lastError;
}

cfopt_cuda_kernel* cfopt_cuda_load(const char* ptx, int device) {
  cfopt_cuda_kernel* kernel = calloc(1, sizeof *kernel);
  if (kernel != NULL ? load(kernel, ptx, device) : fail("out of memory")) return kernel;
  free(kernel);
  return NULL;
}

int64_t cfopt_cuda_workspace_bytes(const cfopt_cuda_kernel* kernel, int64_t samples) {
  if (samples <= 0) return 0;
  if (kernel->scratchBytes > 0 || tableBytes(kernel) > 0)
    return scratchOffset(kernel) + blocksFor(kernel, samples) * kernel->threads * kernel->scratchBytes;
  return kernel->checks || kernel->refills ? kCounterBytes : 0;
}

int64_t cfopt_cuda_launch(const cfopt_cuda_kernel* kernel, int count, void* const* buffers, const int64_t* strides,
                          int64_t samples, void* workspace, void* stream) {
  if (count != kernel->buffers) {
    fail("the kernel takes %d buffers, not %d", kernel->buffers, count);
    return CFOPT_CUDA_FAILED;
  }
  if (workspace == NULL && cfopt_cuda_workspace_bytes(kernel, samples) > 0) {
    fail("the kernel needs a workspace; see cfopt_cuda_workspace_bytes");
    return CFOPT_CUDA_FAILED;
  }
  if (samples <= 0) return CFOPT_CUDA_DONE;

  const struct Batch batch = {buffers, strides, samples, (CUdeviceptr)workspace, stream};
  if (!CALL(cuCtxPushCurrent, kernel->context)) return CFOPT_CUDA_FAILED;
  int64_t lowestFailure = CFOPT_CUDA_DONE;  // All ones, as the counter stays if no sample fails.
  const bool queued = enqueue(kernel, &batch, &lowestFailure);
  leaveContext();
  return queued ? lowestFailure : CFOPT_CUDA_FAILED;
}

int cfopt_cuda_is_capturing(int device, void* stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  static _Thread_local struct Place latest;  // Each look-up retains the context once more.
  if (latest.context == NULL || latest.ordinal != device) {
    struct Place found;
    if (!findPlace(device, &found)) return CFOPT_CUDA_FAILED;
    latest = found;
  }
  if (!CALL(cuCtxPushCurrent, latest.context)) return CFOPT_CUDA_FAILED;
  const bool asked = CALL(cuStreamIsCapturing, stream, &status);
  leaveContext();
  return asked ? status != CU_STREAM_CAPTURE_STATUS_NONE : CFOPT_CUDA_FAILED;
}

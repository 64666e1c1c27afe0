#include "mock_driver.h"

#include <cuda.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { kDevices = 2, kProcessors = 10, kBlocksOnProcessor = 4 };

MockDriver mockDriver;
static int initialised;
static char contexts[kDevices], module, idleFunction;

__attribute__((format(printf, 2, 3))) static CUresult note(const char* name, const char* format, ...) {
  char details[256];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(details, sizeof details, format, arguments);
  va_end(arguments);
  size_t used = strlen(mockDriver.calls);
  if (used > sizeof mockDriver.calls / 2) used = 0;
  snprintf(mockDriver.calls + used, sizeof mockDriver.calls - used, "%s %s\n", name, details);
  if (!initialised) return CUDA_ERROR_NOT_INITIALIZED;
  return mockDriver.failing != NULL && strcmp(mockDriver.failing, name) == 0 ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}

static CUresult inContext(CUresult result) {
  return mockDriver.contextDepth > 0 ? result : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuInit(unsigned flags) {
  initialised = 1;
  return note("init", "%u", flags);
}

CUresult cuGetErrorString(CUresult error, const char** text) {
  *text = error == CUDA_ERROR_OUT_OF_MEMORY ? "out of memory" : NULL;
  return *text != NULL ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  *device = ordinal;
  return ordinal >= 0 && ordinal < kDevices ? note("device", "%d", ordinal) : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  *value = attribute == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT ? kProcessors : 0;
  return note("attribute", "%d", device);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  *context = (CUcontext)&contexts[device];
  return note("retain", "%d", device);
}

CUresult cuCtxPushCurrent(CUcontext context) {
  const CUresult result = note("push", "%td", (char*)context - contexts);
  mockDriver.contextDepth += result == CUDA_SUCCESS;
  return result;
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  *context = NULL;
  return note("pop", "%d", --mockDriver.contextDepth);
}

CUresult cuModuleLoadDataEx(CUmodule* loaded, const void* image, unsigned count, CUjit_option* options, void** values) {
  *loaded = (CUmodule)&module;
  if (strstr(image, ".entry") != NULL) return inContext(note("load", "%u", count));
  if (count == 2 && options[0] == CU_JIT_ERROR_LOG_BUFFER)
    snprintf(values[0], (size_t)values[1], "no entry in the PTX");
  return CUDA_ERROR_INVALID_PTX;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule from, const char* name) {
  *function = (CUfunction)&idleFunction;
  return from == (CUmodule)&module ? inContext(note("function", "%s", name)) : CUDA_ERROR_NOT_FOUND;
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, CUfunction function, int threads,
                                                     size_t sharedBytes) {
  *blocks = function != NULL ? kBlocksOnProcessor : 0;
  return inContext(note("occupancy", "%d %zu", threads, sharedBytes));
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  *status = mockDriver.capturing ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
  return inContext(note("capturing", "on %zu", (size_t)stream));
}

CUresult cuMemsetD8Async(CUdeviceptr memory, unsigned char byte, size_t count, CUstream stream) {
  memset((void*)memory, byte, count);
  return inContext(note("set", "%zu on %zu", count, (size_t)stream));
}

CUresult cuLaunchKernel(CUfunction function, unsigned gridX, unsigned gridY, unsigned gridZ, unsigned blockX,
                        unsigned blockY, unsigned blockZ, unsigned sharedBytes, CUstream stream, void** parameters,
                        void** extra) {
  if (gridX == 0 || gridX > INT32_MAX || gridY * gridZ * blockY * blockZ != 1 || sharedBytes != 0 || extra != NULL) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  for (int i = 0; i < mockDriver.parameterCount; ++i) memcpy(&mockDriver.parameters[i], parameters[i], sizeof(int64_t));
  if (mockDriver.failingSample > 0) **(int64_t**)parameters[1] = mockDriver.failingSample;
  if (function != (CUfunction)&idleFunction) return CUDA_ERROR_INVALID_HANDLE;
  return inContext(note("launch", "%u x %u on %zu", gridX, blockX, (size_t)stream));
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t count, CUstream stream) {
  memcpy((void*)to, from, count);
  return inContext(note("send", "%zu on %zu", count, (size_t)stream));
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t count, CUstream stream) {
  memcpy(to, (void*)from, count);
  return inContext(note("copy", "%zu on %zu", count, (size_t)stream));
}

CUresult cuStreamSynchronize(CUstream stream) {
  return inContext(note("wait", "on %zu", (size_t)stream));
}

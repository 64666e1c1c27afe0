// The driver of the stand-in devices, and what tests ask of them.
#include "../ptx/machine.h"
#include "device.h"

namespace cfopt::testing::stand_in {
namespace {

constexpr size_t kMostParameterBytes = 4096;  // Before PTX 8.1.
constexpr size_t kMostSharedBytes = 48 << 10, kMostLocalBytes = 512 << 10;
constexpr int kSuccess = 0, kUnknownError = 999;

struct Kernel {
  ptx::Program program;
  int device;
  std::string text;
};

int64_t launches = 0, callsOffStream = 0;
ptx::Traffic traffic;
bool measures = false;
std::optional<std::string> notedPtx;

int contexts[kDevices] = {0, 1};  // A context points to its device's number.
thread_local std::vector<int*> contextStack;
thread_local std::string driverError;

/// Runs the body of a driver function. Every failure has one code, and cuGetErrorString describes the latest.
int call(c10::function_ref<void()> body) {
  try {
    requireContext();
    body();
    return kSuccess;
  } catch (const c10::Error& error) {
    driverError = error.msg();
  } catch (const std::exception& error) {
    driverError = error.what();
  }
  return kUnknownError;
}

int deviceOfContext() {
  TORCH_CHECK(!contextStack.empty(), "invalid device context");
  return *contextStack.back();
}

int callOn(void* stream, c10::function_ref<void()> body) {
  return call([&] {
    callsOffStream += stream != handleOf(currentStreams[deviceOfContext()]);
    body();
  });
}

char* deviceBytes(const void* address, size_t size) {
  char* bytes = Memory::get().find(address, size, deviceOfContext());
  TORCH_CHECK(bytes != nullptr, "invalid argument: not this device's memory");
  return bytes;
}

}  // namespace

// The part of NVIDIA's driver API that launching needs, under the names that cuda.h gives it.
extern "C" {

int cuInit(unsigned) {
  return kSuccess;
}

int cuGetErrorString(int, const char** text) {
  *text = driverError.c_str();
  return kSuccess;
}

int cuDeviceGet(int* device, int ordinal) {
  return call([&] { *device = static_cast<uint8_t>(resolved(c10::Device(c10::kCUDA, ordinal)).index()); });
}

int cuDeviceGetAttribute(int* value, int attribute, int) {
  // Multiprocessors, and the two parts of the compute capability.
  static const std::map<int, int> values{{16, 2}, {75, 7}, {76, 5}};
  return call([&] {
    TORCH_CHECK(values.contains(attribute), "the stand-in has no attribute ", attribute);
    *value = values.at(attribute);
  });
}

int cuDevicePrimaryCtxRetain(int** context, int device) {
  return call([&] { *context = &contexts[device]; });
}

int cuCtxPushCurrent_v2(int* context) {
  return call([&] { contextStack.push_back(context); });
}

int cuCtxPopCurrent_v2(int** context) {
  if (contextStack.empty()) return call([] { deviceOfContext(); });
  if (context != nullptr) *context = contextStack.back();
  contextStack.pop_back();
  return kSuccess;
}

int cuModuleLoadDataEx(Kernel** module, const char* text, unsigned, int*, void**) {
  return call([&] {
    auto kernel = std::make_unique<Kernel>(ptx::Program(text), deviceOfContext(), text);
    TORCH_CHECK(kernel->program.parameterBytes <= kMostParameterBytes, "entry function uses too much parameter space");
    TORCH_CHECK(kernel->program.sharedBytes <= kMostSharedBytes, "entry function uses too much shared data");
    TORCH_CHECK(kernel->program.localBytes <= kMostLocalBytes, "entry function uses too much local data");
    *module = kernel.release();
  });
}

int cuModuleGetFunction(Kernel** function, Kernel* module, const char* name) {
  return call([&] {
    TORCH_CHECK(module->program.name == name, "named symbol not found");
    *function = module;
  });
}

int cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, Kernel*, int, size_t) {
  return call([&] { *blocks = 1; });
}

int cuStreamIsCapturing(void* stream, int* status) {
  return callOn(stream, [&] { *status = isCapturing; });
}

int cuStreamSynchronize(void* stream) {
  return callOn(stream, [] { waitFor("cuStreamSynchronize"); });
}

int cuMemsetD8Async(void* to, unsigned char byte, size_t size, void* stream) {
  return callOn(stream, [&] { std::memset(deviceBytes(to, size), byte, size); });
}

int cuMemcpyHtoDAsync_v2(void* to, const void* from, size_t size, void* stream) {
  return callOn(stream, [&] {
    transfer(from, false);
    std::memcpy(deviceBytes(to, size), from, size);
  });
}

int cuMemcpyDtoHAsync_v2(void* to, const void* from, size_t size, void* stream) {
  return callOn(stream, [&] {
    transfer(to, !PinnedMemory::get().holds(to));
    std::memcpy(to, deviceBytes(from, size), size);
  });
}

int cuLaunchKernel(Kernel* kernel, unsigned gridX, unsigned gridY, unsigned gridZ, unsigned blockX, unsigned blockY,
                   unsigned blockZ, unsigned sharedBytes, void* stream, void** arguments, void** extra) {
  return callOn(stream, [&] {
    TORCH_CHECK(kernel->device == deviceOfContext(), "invalid resource handle");
    TORCH_CHECK(gridX > 0 && blockX > 0 && blockX <= kernel->program.mostThreads, "invalid argument");
    TORCH_CHECK(gridY * gridZ * blockY * blockZ == 1 && sharedBytes == 0 && extra == nullptr,
                "the stand-in has only plain launches of one dimension");
    ++launches;
    if (notedPtx) {
      if (notedPtx->find(kernel->text) == std::string::npos) *notedPtx += kernel->text;
      return;
    }
    try {
      const auto locate = [&](uint64_t address, size_t size) {
        return Memory::get().find(reinterpret_cast<void*>(address), size, kernel->device);
      };
      ptx::launch(kernel->program, gridX, blockX, arguments, locate, measures ? &traffic : nullptr);
    } catch (const std::exception& error) {
      poison = error.what();  // The next call reports it.
    }
  });
}

int64_t stand_in_waits() {
  return waits;
}

int64_t stand_in_launches() {
  return launches;
}

/// Driver calls on another stream than PyTorch's current one.
int64_t stand_in_calls_off_stream() {
  return callsOffStream;
}

/// The error that ended the context, or an empty string.
const char* stand_in_poison() {
  return poison.c_str();
}

void stand_in_clear_poison() {
  poison.clear();
}

void stand_in_set_capturing(bool capturing) {
  isCapturing = capturing;
}

/// Makes launches note their PTX, and run nothing.
void stand_in_only_note(bool only) {
  notedPtx = only ? std::optional<std::string>("") : std::nullopt;
}

const char* stand_in_noted_ptx() {
  return notedPtx.value().c_str();
}

/// Gives the traffic of the launches since the last call, if that switched measuring on.
void stand_in_measure(bool fromNow, ptx::Traffic* untilNow) {
  *untilNow = std::exchange(traffic, {});
  measures = fromNow;
}

}  // extern "C"

}  // namespace cfopt::testing::stand_in

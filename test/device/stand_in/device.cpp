// What PyTorch asks of a device.
#include "device.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <torch/library.h>

namespace cfopt::testing::stand_in {

void requireContext() {
  TORCH_CHECK(poison.empty(), "CUDA error: ", poison);
}

void waitFor(std::string_view cause) {
  requireContext();
  TORCH_CHECK(!isCapturing, "CUDA error: operation not permitted when stream is capturing (", cause, " waits)");
  ++waits;
}

c10::Device resolved(c10::Device device) {
  TORCH_CHECK(device.is_cuda() && device.index() < kDevices, "CUDA error: invalid device ordinal");
  return {c10::kCUDA, device.has_index() ? device.index() : currentDevice};
}

void transfer(const void* host, bool blocks) {
  if (blocks) return waitFor("a blocking copy between host and device");
  TORCH_CHECK(!isCapturing || PinnedMemory::get().holds(host),
              "Cannot copy between CPU and CUDA tensors during CUDA graph capture unless the CPU tensor is pinned");
}

const at::Generator& generatorOf(c10::DeviceIndex index) {
  static const std::array generators{at::detail::createCPUGenerator(1), at::detail::createCPUGenerator(2)};
  return generators.at(resolved({c10::kCUDA, index}).index());
}

namespace {

struct Guard final : c10::impl::DeviceGuardImplInterface {
  using Device = c10::Device;
  using Stream = c10::Stream;

  c10::DeviceType type() const override { return c10::kCUDA; }
  c10::DeviceIndex deviceCount() const noexcept override { return kDevices; }
  Device getDevice() const override { return {c10::kCUDA, currentDevice}; }
  void setDevice(Device device) const override { currentDevice = resolved(device).index(); }
  void uncheckedSetDevice(Device device) const noexcept override { setDevice(device); }
  Device exchangeDevice(Device device) const override {
    return {c10::kCUDA, std::exchange(currentDevice, resolved(device).index())};
  }

  Stream getStream(Device device) const override {
    return Stream(Stream::UNSAFE, resolved(device), currentStreams[resolved(device).index()]);
  }
  Stream getDefaultStream(Device device) const override { return Stream(Stream::DEFAULT, resolved(device)); }
  Stream getNewStream(Device device, int) const override {
    static c10::StreamId last = 0;
    return Stream(Stream::UNSAFE, resolved(device), ++last);
  }
  Stream exchangeStream(Stream stream) const override {
    return Stream(Stream::UNSAFE, stream.device(), std::exchange(currentStreams[stream.device_index()], stream.id()));
  }
  void* getStreamNativeHandle(const Stream stream) const override { return handleOf(stream.id()); }
  bool isStreamCapturing(const Stream&) const override { return isCapturing; }
  bool queryStream(const Stream&) const override { return true; }
  void synchronizeStream(const Stream&) const override { waitFor("synchronize"); }
  void synchronizeDevice(c10::DeviceIndex) const override { waitFor("synchronize"); }

  void record(void**, const Stream&, c10::DeviceIndex, c10::EventFlag) const override {}
  void block(void*, const Stream&) const override {}
  bool queryEvent(void*) const override { return true; }
  void synchronizeEvent(void*) const override { waitFor("synchronize"); }
};

struct Hooks final : at::CUDAHooksInterface {
  void init() const override {}
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasCUDA() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex) const override { return true; }
  int getNumGPUs() const override { return kDevices; }
  c10::DeviceIndex deviceCount() const override { return kDevices; }
  c10::DeviceIndex getCurrentDevice() const override { return currentDevice; }
  c10::Allocator* getCUDADeviceAllocator() const override { return &Memory::get(); }
  c10::Allocator* getPinnedMemoryAllocator() const override { return &PinnedMemory::get(); }
  bool isPinnedPtr(const void* pointer) const override { return PinnedMemory::get().holds(pointer); }
  const at::Generator& getDefaultGenerator(c10::DeviceIndex index) const override { return generatorOf(index); }
};

TORCH_LIBRARY(stand_in, library) {
  library.def("generator(int device) -> Generator?", [](int64_t device) { return generatorOf(device); });
  c10::SetAllocator(c10::kCUDA, &Memory::get());
  c10::impl::registerDeviceGuard(c10::kCUDA, new Guard);
  at::CUDAHooksRegistry()->Register("CUDAHooks", [](at::CUDAHooksArgs) { return std::make_unique<Hooks>(); });
}

}  // namespace
}  // namespace cfopt::testing::stand_in

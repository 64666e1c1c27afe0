#include "runtime/cuda/launcher.h"

#include <ATen/Parallel.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <dlfcn.h>

#include <mutex>

#include "cfopt/error.h"
#include "codegen/cuda.h"
#include "runtime/cuda/driver.h"

namespace cfopt {
namespace {

/// Loaded kernels stay for good, so each is loaded once for each device.
const cfopt_cuda_kernel* loadOnce(const std::string& ptx, c10::DeviceIndex device) {
  static std::mutex mutex;
  static std::map<std::pair<c10::DeviceIndex, std::string>, const cfopt_cuda_kernel*> loaded;
  const std::lock_guard lock(mutex);
  const cfopt_cuda_kernel*& kernel = loaded[{device, ptx}];
  if (kernel == nullptr) kernel = cfopt_cuda_load(ptx.c_str(), device);
  if (kernel == nullptr) throw Error(cfopt_cuda_error());
  return kernel;
}

/// The driver's name for the current stream. PyTorch 2.10 gives it only through a C function of its CUDA library.
template <class Stream>
void* handleOfCurrent(const Stream& stream) {
  if constexpr (requires { stream.native_handle(); }) {
    return stream.native_handle();
  } else {
    static const auto current = reinterpret_cast<int32_t (*)(int32_t, void**)>(
        ::dlsym(::dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD), "aoti_torch_get_current_cuda_stream"));
    void* handle = nullptr;
    if (current != nullptr && current(stream.device_index(), &handle) == 0) return handle;
    throw Error("this PyTorch does not tell its current CUDA stream; upgrade it, or run on the CPU");
  }
}

class DeviceLauncher : public Launcher {
 public:
  int64_t copiesOfSums(int64_t /*samples*/, int64_t elements) const override {
    constexpr int64_t kMostCopiedElements = 1 << 16;  // Threads seldom meet in a larger table.
    return elements <= kMostCopiedElements ? codegen::kCudaCopiesOfSums : 1;
  }
};

class CudaLauncher final : public DeviceLauncher {
 public:
  CudaLauncher(const kernel::Kernel& kernel, bool fastmath)
      : program_(codegen::compileForCuda(kernel, {.fastmath = fastmath, .toolkits = toolkitsBesideTorch()})) {}

  std::optional<int64_t> run(const Launch& launch) const override {
    std::atomic<const cfopt_cuda_kernel*>& kernel = kernels_.at(launch.device.index());
    if (kernel == nullptr) kernel = loadOnce(program_.ptx, launch.device.index());
    const c10::DeviceGuard onDevice(launch.device);
    const c10::Stream stream = c10::impl::VirtualGuardImpl(launch.device.type()).getStream(launch.device);
    // The allocator reuses memory in the order of the stream, so this may be freed while the kernel still runs.
    const int64_t bytes = cfopt_cuda_workspace_bytes(kernel, launch.samples);
    const at::Tensor workspace =
        bytes > 0 ? at::empty({bytes}, at::dtype(at::kByte).device(launch.device)) : at::Tensor();
    const int64_t status = cfopt_cuda_launch(kernel, static_cast<int>(launch.buffers.size()), launch.buffers.data(),
                                             launch.sampleStrides.data(), launch.samples,
                                             bytes > 0 ? workspace.data_ptr() : nullptr, handleOfCurrent(stream));
    if (status == CFOPT_CUDA_FAILED) throw Error(cfopt_cuda_error());
    return status == CFOPT_CUDA_DONE ? std::nullopt : std::optional(status);
  }

  std::string explanation() const override { return program_.explanation; }

 private:
  codegen::CudaProgram program_;
  mutable std::array<std::atomic<const cfopt_cuda_kernel*>, std::numeric_limits<c10::DeviceIndex>::max() + 1>
      kernels_{};
};

class SimulatedCudaLauncher final : public DeviceLauncher {
 public:
  SimulatedCudaLauncher(const kernel::Kernel& kernel, bool fastmath) : simulation_(kernel, {.fastmath = fastmath}) {}

  std::optional<int64_t> run(const Launch& launch) const override {
    return simulation_.run(launch.buffers, launch.sampleStrides, launch.samples);
  }
  std::string explanation() const override { return simulation_.explanation(); }

 private:
  codegen::CudaSimulation simulation_;
};

}  // namespace

std::unique_ptr<Launcher> makeCudaLauncher(const kernel::Kernel& kernel, bool fastmath) {
  return std::make_unique<CudaLauncher>(kernel, fastmath);
}

std::unique_ptr<Launcher> makeSimulatedCudaLauncher(const kernel::Kernel& kernel, bool fastmath) {
  return std::make_unique<SimulatedCudaLauncher>(kernel, fastmath);
}

std::vector<std::filesystem::path> toolkitsBesideTorch() {
  Dl_info library{};
  if (::dladdr(reinterpret_cast<void*>(&at::get_num_threads), &library) == 0) return {};
  const auto packages = std::filesystem::path(library.dli_fname).parent_path() / "../..";  // From torch/lib.
  return {packages / "nvidia/cu13", packages / "nvidia/cuda_nvcc", packages / "triton/backends/nvidia"};
}

}  // namespace cfopt

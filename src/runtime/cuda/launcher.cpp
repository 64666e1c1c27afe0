#include "runtime/cuda/launcher.h"

#include <ATen/Parallel.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <dlfcn.h>

#include <mutex>

#include "cfopt/error.h"
#include "codegen/cuda.h"
#include "runtime/cuda/driver.h"
#include "runtime/process.h"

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
template <class Stream = c10::Stream>
void* currentStreamOf(c10::Device device) {
  const Stream stream = c10::impl::VirtualGuardImpl(device.type()).getStream(device);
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

/// The elements of a sample's largest argument or result.
int64_t longestRowOf(const kernel::Kernel& kernel) {
  int64_t longest = 0;
  for (const kernel::Buffer& buffer : kernel.buffers) longest = std::max(longest, buffer.sampleStride.value_or(0));
  return longest;
}

class CudaLauncher final : public Launcher {
 public:
  CudaLauncher(const kernel::Kernel& kernel, bool fastmath)
      : kernel_(std::make_shared<kernel::Kernel>(kernel)), fastmath_(fastmath), longestRow_(longestRowOf(kernel)) {}

  std::optional<int64_t> run(const Launch& launch) const override {
    hasFewSamples_ = launch.samples <= codegen::kFewSamplesForCuda;
    const cfopt_cuda_kernel* kernel = loaded(launch.samples <= codegen::kFewSamplesForCuda, launch.device);
    const c10::DeviceGuard onDevice(launch.device);
    // The allocator reuses memory in the order of the stream, so this may be freed while the kernel still runs.
    const int64_t bytes = cfopt_cuda_workspace_bytes(kernel, launch.samples);
    const at::Tensor workspace =
        bytes > 0 ? at::empty({bytes}, at::dtype(at::kByte).device(launch.device)) : at::Tensor();
    const int64_t status = cfopt_cuda_launch(
        kernel, static_cast<int>(launch.buffers.size()), launch.buffers.data(), launch.sampleStrides.data(),
        launch.samples, bytes > 0 ? workspace.data_ptr() : nullptr, currentStreamOf(launch.device));
    if (status == CFOPT_CUDA_FAILED) throw Error(cfopt_cuda_error());
    return status == CFOPT_CUDA_DONE ? std::nullopt : std::optional(status);
  }

  bool leavesThreadsIdle(int64_t samples) const override {
    constexpr int64_t kMultiprocessors = 64;  // Of a middling GPU.
    return leavesWorkersIdle(longestRow_, samples, kMultiprocessors);
  }

  std::string explanation() const override { return compiled(hasFewSamples_).program->explanation; }

 private:
  struct Variant {
    std::once_flag once;
    std::shared_ptr<codegen::CudaProgram> program;
    std::array<std::atomic<const cfopt_cuda_kernel*>, std::numeric_limits<c10::DeviceIndex>::max() + 1> byDevice{};
  };

  Variant& compiled(bool hasFewSamples) const {
    Variant& variant = variants_.at(hasFewSamples ? 1 : 0);
    std::call_once(variant.once, [&] {
      const codegen::CudaOptions options{
          .fastmath = fastmath_, .toolkits = toolkitsBesideTorch(), .hasFewSamples = hasFewSamples};
      const auto program = std::make_shared<codegen::CudaProgram>();
      runInterruptibly("compiling a kernel", [=, kernel = kernel_] { *program = compileForCuda(*kernel, options); });
      variant.program = program;
    });
    return variant;
  }

  const cfopt_cuda_kernel* loaded(bool hasFewSamples, c10::Device device) const {
    Variant& variant = compiled(hasFewSamples);
    std::atomic<const cfopt_cuda_kernel*>& kernel = variant.byDevice.at(device.index());
    if (kernel == nullptr) kernel = loadOnce(variant.program->ptx, device.index());
    return kernel;
  }

  std::shared_ptr<const kernel::Kernel> kernel_;
  bool fastmath_;
  int64_t longestRow_;
  mutable std::array<Variant, 2> variants_;
  mutable std::atomic<bool> hasFewSamples_ = true;  // Of the latest launch.
};

class SimulatedCudaLauncher final : public Launcher {
 public:
  SimulatedCudaLauncher(const kernel::Kernel& kernel, bool fastmath)
      : simulation_(kernel, {.fastmath = fastmath, .hasFewSamples = true}) {}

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

bool isCapturing(c10::Device device) {
  const int answer = device.is_cuda() ? cfopt_cuda_is_capturing(device.index(), currentStreamOf(device)) : 0;
  if (answer == CFOPT_CUDA_FAILED) throw Error(cfopt_cuda_error());
  return answer != 0;
}

void requireNoCapture(c10::Device device, const char* reasonToWait) {
  if (!isCapturing(device)) return;
  throw Error(c10::str("a CUDA graph cannot capture this call: ", reasonToWait,
                       ", so it must wait for the GPU. Change that, or call it outside the capture"));
}

std::vector<std::filesystem::path> toolkitsBesideTorch() {
  Dl_info library{};
  if (::dladdr(reinterpret_cast<void*>(&at::get_num_threads), &library) == 0) return {};
  const auto packages = std::filesystem::path(library.dli_fname).parent_path() / "../..";  // From torch/lib.
  return {packages / "nvidia/cu13", packages / "nvidia/cuda_nvcc", packages / "triton/backends/nvidia"};
}

}  // namespace cfopt

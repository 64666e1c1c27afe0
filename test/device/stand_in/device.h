// Two stand-in CUDA devices for a PyTorch that was built without CUDA, and the driver that goes with them.
//
// Load the library before torch, and name the same file in CFOPT_CUDA_DRIVER. As on a GPU:
// - host code faults on a device pointer, and a kernel fails on any pointer outside its device's live memory;
// - an operator refuses tensors on several devices, except 0-d CPU inputs and CPU indices;
// - blocking copies, .item() and results whose size depends on data wait. Waits are counted, and fail in a capture;
// - a bad index is a device-side assert, after which everything fails. An integer division by zero does not raise.
// Operators run by their CPU kernels, and PTX in an interpreter. All work runs at once, and a capture records nothing.
#pragma once

#include <ATen/core/Generator.h>
#include <c10/core/Allocator.h>
#include <c10/core/Stream.h>
#include <sys/mman.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <map>
#include <mutex>

namespace cfopt::testing::stand_in {

inline constexpr int kDevices = 2;

inline thread_local c10::DeviceIndex currentDevice = 0;
inline thread_local std::array<c10::StreamId, kDevices> currentStreams{};
inline int64_t waits = 0;
inline bool isCapturing = false;
inline std::string poison;  // The error that ended the context, if any.

void requireContext();
void waitFor(std::string_view cause);
/// A copy between the host and a device.
void transfer(const void* host, bool blocks);
c10::Device resolved(c10::Device device);
const at::Generator& generatorOf(c10::DeviceIndex index);

/// The driver's name for a stream. Each device's default stream is null.
inline void* handleOf(c10::StreamId stream) {
  return reinterpret_cast<void*>(stream);
}

/// Device addresses are reserved but not accessible, and never reused. The bytes are kept elsewhere.
class Memory final : public c10::Allocator {
 public:
  static Memory& get() {
    static Memory& memory = *new Memory;  // Tensors may outlive static objects.
    return memory;
  }

  c10::DataPtr allocate(size_t size) override {
    const c10::Device device(c10::kCUDA, currentDevice);
    if (size == 0) return {nullptr, device};
    const std::lock_guard lock(mutex_);
    TORCH_CHECK(size < kSpace - used_, "CUDA out of memory");
    char* address = start_ + used_;
    used_ += (size / kAlignment + 1) * kAlignment;
    blocks_.emplace(address, Block{currentDevice, std::vector<char>(size, kUninitialised)});
    return {address, address, release, device};
  }

  void copy_data(void* to, const void* from, size_t size) const override {
    if (size > 0) std::memcpy(find(to, size), find(from, size), size);
  }

  /// The bytes at a device address, or null unless they are all in one live block, on `device` if that is given.
  char* find(const void* pointer, size_t size, std::optional<int> device = {}) const {
    const auto* address = static_cast<const char*>(pointer);
    const std::lock_guard lock(mutex_);
    const auto found = blocks_.lower_bound(address);
    if (found == blocks_.end() || device.value_or(found->second.device) != found->second.device) return nullptr;
    const size_t offset = address - found->first;
    return offset + size <= found->second.bytes.size() ? found->second.bytes.data() + offset : nullptr;
  }

 private:
  static constexpr size_t kSpace = size_t{64} << 30, kAlignment = 512;
  static constexpr char kUninitialised = 0x5a;

  struct Block {
    int device;
    mutable std::vector<char> bytes;
  };

  static void release(void* block) {
    const std::lock_guard lock(get().mutex_);
    get().blocks_.erase(static_cast<char*>(block));
  }

  Memory() : start_(static_cast<char*>(mmap(nullptr, kSpace, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))) {
    TORCH_CHECK(start_ != MAP_FAILED, "stand-in: cannot reserve addresses");
    struct sigaction action = {};
    action.sa_flags = SA_SIGINFO | SA_RESETHAND;  // The fault then happens again, and ends the process.
    action.sa_sigaction = [](int, siginfo_t* fault, void*) {
      constexpr std::string_view kMessage = "\nhost code dereferenced a device pointer\n";
      if (static_cast<size_t>(static_cast<char*>(fault->si_addr) - get().start_) >= kSpace) return;
      std::ignore = write(STDERR_FILENO, kMessage.data(), kMessage.size());
    };
    sigaction(SIGSEGV, &action, nullptr);
  }

  mutable std::mutex mutex_;  // Autograd has a thread for each device.
  char* start_;
  size_t used_ = 0;
  std::map<const char*, Block, std::greater<>> blocks_;
};

class PinnedMemory final : public c10::Allocator {
 public:
  static PinnedMemory& get() {
    static PinnedMemory& memory = *new PinnedMemory;
    return memory;
  }

  c10::DataPtr allocate(size_t size) override {
    std::vector<char> bytes(size + 1);
    char* address = bytes.data();
    blocks_.emplace(address, std::move(bytes));
    return {address, address, [](void* block) { get().blocks_.erase(static_cast<char*>(block)); }, c10::kCPU};
  }

  void copy_data(void* to, const void* from, size_t size) const override { default_copy_data(to, from, size); }

  bool holds(const void* pointer) const {
    const auto found = blocks_.lower_bound(static_cast<const char*>(pointer));
    return found != blocks_.end() && std::less<const void*>()(pointer, found->first + found->second.size());
  }

 private:
  std::map<const char*, std::vector<char>, std::greater<>> blocks_;
};

}  // namespace cfopt::testing::stand_in

#include "runtime/result_memory.h"

#include <ATen/EmptyTensor.h>
#include <ATen/ops/empty.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/alignment.h>
#include <sys/mman.h>

#include <deque>
#include <mutex>

#include "support/per_process.h"

namespace cfopt {
namespace {

constexpr size_t kHugePage = 2 << 20;
constexpr size_t kLeastKeptBytes = 512 << 10;
constexpr size_t kMostKeptBytes = 256 << 20;  // In all.
constexpr size_t kMostKeptBlocks = 16;

/// It lies just before its data.
struct alignas(c10::gAlignment) Allocation {
  size_t bytes;

  static Allocation* make(size_t bytes) {
    auto* block = new (c10::GetDefaultCPUAllocator()->raw_allocate(sizeof(Allocation) + bytes)) Allocation{bytes};
    void* first = block->data();
    if (std::align(kHugePage, kHugePage, first, bytes) != nullptr)
      madvise(first, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
    return block;
  }
  static Allocation* of(void* data) { return static_cast<Allocation*>(data) - 1; }
  void* data() { return this + 1; }
  void release() { c10::GetDefaultCPUAllocator()->raw_deallocate(this); }
};

class FreedBlocks {
 public:
  /// The latest that fits with little to spare, or else a new one.
  Allocation* take(size_t bytes) {
    const std::lock_guard lock(mutex_);
    const auto fits = [&](const Allocation* block) {
      return bytes <= block->bytes && block->bytes <= bytes + bytes / 4;
    };
    const auto found = std::ranges::find_if(blocks_, fits);
    if (found == blocks_.end()) return Allocation::make(bytes);
    Allocation* block = *found;
    blocks_.erase(found);
    bytes_ -= block->bytes;
    return block;
  }

  void keep(Allocation* block) {
    if (block->bytes < kLeastKeptBytes || block->bytes > kMostKeptBytes) return block->release();
    const std::lock_guard lock(mutex_);
    blocks_.push_front(block);
    bytes_ += block->bytes;
    while (bytes_ > kMostKeptBytes || blocks_.size() > kMostKeptBlocks) releaseOldest();
  }

  size_t releaseAll() {
    const std::lock_guard lock(mutex_);
    const size_t released = bytes_;
    while (!blocks_.empty()) releaseOldest();
    return released;
  }

 private:
  void releaseOldest() {
    bytes_ -= blocks_.back()->bytes;
    blocks_.back()->release();
    blocks_.pop_back();
  }

  std::mutex mutex_;
  std::deque<Allocation*> blocks_;  // The latest first.
  size_t bytes_ = 0;
};

class ReusingAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    void* data = perProcess<FreedBlocks>().take(bytes)->data();
    return {data, data, raw_deleter(), c10::kCPU};
  }
  c10::DeleterFnPtr raw_deleter() const override { return giveMemoryBack; }
  void copy_data(void* to, const void* from, size_t bytes) const override { default_copy_data(to, from, bytes); }
};

}  // namespace

at::Tensor emptyResult(at::IntArrayRef sizes, at::ScalarType dtype, c10::Device device) {
  if (!device.is_cpu() || c10::multiply_integers(sizes) * at::elementSize(dtype) < kLeastKeptBytes)
    return at::empty(sizes, at::TensorOptions(dtype).device(device));
  return at::detail::empty_generic(sizes, &perProcess<ReusingAllocator>(), c10::DispatchKeySet(c10::DispatchKey::CPU),
                                   dtype, std::nullopt);
}

void* takeMemory(size_t bytes) noexcept {
  try {
    return perProcess<FreedBlocks>().take(bytes)->data();
  } catch (const c10::Error&) {
    return nullptr;
  }
}

void giveMemoryBack(void* memory) noexcept {
  if (memory != nullptr) perProcess<FreedBlocks>().keep(Allocation::of(memory));
}

size_t releaseResultMemory() {
  return perProcess<FreedBlocks>().releaseAll();
}

}  // namespace cfopt

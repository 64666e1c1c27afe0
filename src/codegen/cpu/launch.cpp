// The part of CpuKernel that shares a batch among threads.
#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "cfopt/error.h"
#include "codegen/cpu.h"
#include "codegen/cpu/control.h"

namespace cfopt::codegen {
namespace {

using Clock = std::chrono::steady_clock;

// In vector instructions, of which a core runs several in a nanosecond.
constexpr double kLeastWorkForThread = 40'000;
constexpr double kWorkInChunk = 100'000;
constexpr double kLeastWorkForSample = 2;  // Its loads and stores.
constexpr int64_t kLeastChunksForThread = 8;

constexpr auto kTimeBetweenInterruptChecks = std::chrono::milliseconds(20);
constexpr auto kTimeToSpin = std::chrono::microseconds(200);

/// One launch. Only the launching thread may ask about interrupts, so it stays until the others have done.
class Team : public Control {
 public:
  Team(const CpuLaunch& launch, int64_t sampleCount, int64_t chunkSize)
      : Control{sampleCount, chunkSize, launch.interrupted ? &Team::checkForInterrupt : nullptr, sampleCount, 0},
        launch_(launch) {}

  void work(Entry entry, void* const* buffers) {
    ++working_;
    entry(buffers, launch_.sampleStrides.data(), this);
    const bool isLast = --working_ == 0;
    if (poll == nullptr) return;
    if (std::this_thread::get_id() == launcher_) return waitForOthers();
    if (!isLast) return;
    const std::lock_guard lock(mutex_);
    done_.notify_one();
  }

 private:
  static void checkForInterrupt(Control* control) {
    auto& team = static_cast<Team&>(*control);
    if (std::this_thread::get_id() != team.launcher_) return;
    const Clock::time_point now = Clock::now();
    if (!team.lastCheck_) team.lastCheck_ = now;
    if (now - *team.lastCheck_ < kTimeBetweenInterruptChecks || team.stop < 0) return;
    team.lastCheck_ = now;
    if (team.launch_.interrupted()) team.stop = kStopForInterrupt;
  }

  void waitForOthers() {
    if (working_ == 0) return;
    for (const auto until = Clock::now() + kTimeToSpin; working_ > 0 && Clock::now() < until;)
      std::this_thread::yield();
    while (working_ > 0) {
      checkForInterrupt(this);
      std::unique_lock lock(mutex_);
      done_.wait_for(lock, kTimeBetweenInterruptChecks, [&] { return working_ == 0; });
    }
  }

  const CpuLaunch& launch_;
  const std::thread::id launcher_ = std::this_thread::get_id();
  std::optional<Clock::time_point> lastCheck_;
  std::atomic<int> working_ = 0;
  std::mutex mutex_;
  std::condition_variable done_;
};

}  // namespace

Outcome CpuKernel::run(const CpuLaunch& launch) const {
  if (launch.buffers.size() != buffers_.size() || launch.sampleStrides.size() != buffers_.size()) {
    throw std::logic_error("a launch needs one pointer and one stride for each buffer of its kernel");
  }
  std::vector<void*> moved;
  for (int64_t first = 0; first < launch.samples; first += kMostSamplesInLaunch) {
    if (first > 0) moved = buffersFrom(first, launch);
    const int64_t samples = std::min(launch.samples - first, kMostSamplesInLaunch);
    const int64_t stop = runTeam(launch, first > 0 ? moved.data() : launch.buffers.data(), samples);
    if (stop == kStopForMemory)
      throw Error("not enough memory for the tensors of one sample; use smaller ones or fewer threads");
    if (stop == kStopForInterrupt) return {.interrupted = true};
    if (stop < samples) return {.failedSample = first + stop};
  }
  return {};
}

std::vector<void*> CpuKernel::buffersFrom(int64_t sample, const CpuLaunch& launch) const {
  std::vector<void*> starts;
  for (size_t i = 0; i < buffers_.size(); ++i) {
    const kernel::Buffer& buffer = buffers_[i];
    const bool isShared = buffer.role == kernel::Buffer::Role::Shared;
    const int64_t stride = isShared ? 0 : buffer.sampleStride.value_or(launch.sampleStrides[i]);
    starts.push_back(static_cast<char*>(launch.buffers[i]) + sample * stride * bytesOf(buffer.storage));
  }
  return starts;
}

int64_t CpuKernel::runTeam(const CpuLaunch& launch, void* const* buffers, int64_t samples) const {
  const int64_t vectors = (samples + lanes_ - 1) / lanes_;
  const double vectorCost = std::max(sampleCost_, kLeastWorkForSample) * lanes_;
  const double worthwhile = static_cast<double>(vectors) * std::min(vectorCost / kLeastWorkForThread, 1.0);
  const int threads = launch.parallel ? std::max(1, static_cast<int>(std::min<double>(launch.threads, worthwhile))) : 1;
  const int64_t vectorsInChunk = std::min(static_cast<int64_t>(kWorkInChunk / vectorCost),
                                          threads == 1 ? vectors : vectors / (threads * kLeastChunksForThread));
  Team team(launch, samples, std::max<int64_t>(vectorsInChunk, 1) * lanes_);
  const auto work = [&] { team.work(reinterpret_cast<Entry>(entry_.get()), buffers); };
  if (threads == 1) {
    work();
  } else {
    launch.parallel(threads, work);
  }
  return team.stop;
}

}  // namespace cfopt::codegen

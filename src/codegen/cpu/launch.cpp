// The part of CpuKernel that shares a batch among threads.
#include <algorithm>
#include <bit>
#include <chrono>
#include <cmath>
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
constexpr double kLeastWorkForSample = 2;  // Its loads and stores.

// Long chunks are read faster, and short ones let the threads end together. An interrupt waits for a chunk.
constexpr double kLeastWorkInChunk = 100'000, kMostWorkInChunk = 1'600'000;
constexpr double kLeastChunksForThread = 8, kChunksForThread = 64;

constexpr double kWorkForSummedElement = 100;  // Ten times what clearing and adding up a copy of it takes.
constexpr double kMostCopiesOfSums = 128;
constexpr double kMostSummedElements = 1 << 24;  // In all copies.

constexpr auto kTimeBetweenInterruptChecks = std::chrono::milliseconds(20);
constexpr auto kTimeToSpin = std::chrono::microseconds(200);

double chooseWorkInChunk(double work, int threads) {
  if (threads == 1) return kMostWorkInChunk;
  const double share = work / threads;
  return std::min(std::clamp(share / kChunksForThread, kLeastWorkInChunk, kMostWorkInChunk),
                  share / kLeastChunksForThread);
}

/// One launch. Only the launching thread may ask about interrupts, so it stays until the others have done.
class Team : public Control {
 public:
  Team(const CpuLaunch& launch, int64_t sampleCount, int64_t chunkSize)
      : Control{sampleCount,
                chunkSize,
                launch.interrupted ? &Team::checkForInterrupt : nullptr,
                launch.allocate,
                launch.release,
                sampleCount,
                0},
        launch_(launch) {}

  template <class Task>
  void work(const Task& task) {
    ++working_;
    task();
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

/// The samples that add to one copy of the sums. One thread runs them as a launch of their own.
class Share : public Control {
 public:
  Share(Team& team, int64_t first, int64_t count)
      : Control{count, team.chunk, &Share::followTeam, team.allocate, team.release, count, 0},
        team_(team),
        first_(first) {}

  void run(Entry entry, void* const* buffers, const int64_t* sampleStrides) {
    entry(buffers, sampleStrides, this);
    const int64_t own = stop, end = own < 0 ? own : first_ + own;
    for (int64_t known = team_.stop; own < samples && end < known && !team_.stop.compare_exchange_weak(known, end);) {
    }
  }

 private:
  static void followTeam(Control* control) {
    auto& share = static_cast<Share&>(*control);
    if (share.team_.poll != nullptr) share.team_.poll(&share.team_);
    if (const int64_t end = share.team_.stop; end <= share.first_) share.stop = std::min<int64_t>(end, 0);
  }

  Team& team_;
  int64_t first_;
};

}  // namespace

Outcome CpuKernel::run(const CpuLaunch& launch) const {
  if (launch.buffers.size() != buffers_.size() || launch.sampleStrides.size() != buffers_.size()) {
    throw std::logic_error("a launch needs one pointer and one stride for each buffer of its kernel");
  }
  for (int64_t first = 0; first < launch.samples; first += kMostSamplesInLaunch) {
    const int64_t samples = std::min(launch.samples - first, kMostSamplesInLaunch);
    const int64_t stop = runTeam(launch, first, samples);
    if (stop == kStopForMemory)
      throw Error("not enough memory for the tensors of one sample; use smaller ones or fewer threads");
    if (stop == kStopForInterrupt) return {.interrupted = true};
    if (stop < samples) return {.failedSample = first + stop};
  }
  return {};
}

double CpuKernel::vectorCost() const {
  return std::max(traits_.sampleCost, kLeastWorkForSample) * traits_.samples;
}

int64_t CpuKernel::copiesOfSums(int64_t samples) const {
  double elements = 0;
  for (const kernel::Buffer& buffer : buffers_)
    elements += buffer.role == kernel::Buffer::Role::Sum ? static_cast<double>(buffer.size) : 0;
  if (elements == 0) return 0;
  const double vectors = std::ceil(static_cast<double>(samples) / traits_.samples);
  const double worthwhile = vectors * vectorCost() / (kLeastWorkForThread + kWorkForSummedElement * elements);
  const double copies = std::min({worthwhile, vectors, kMostCopiesOfSums, kMostSummedElements / elements});
  return static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(std::max(copies, 1.0))));
}

std::vector<void*> CpuKernel::buffersFrom(int64_t sample, int64_t copy, const CpuLaunch& launch) const {
  std::vector<void*> starts;
  for (size_t i = 0; i < buffers_.size(); ++i) {
    const kernel::Buffer& buffer = buffers_[i];
    const bool isShared = buffer.role == kernel::Buffer::Role::Shared;
    const int64_t stride = isShared ? 0 : buffer.sampleStride.value_or(launch.sampleStrides[i]);
    const int64_t part = buffer.role == kernel::Buffer::Role::Sum ? copy : sample;
    starts.push_back(static_cast<char*>(launch.buffers[i]) + part * stride * bytesOf(buffer.storage));
  }
  return starts;
}

int64_t CpuKernel::runTeam(const CpuLaunch& launch, int64_t first, int64_t samples) const {
  const int64_t vectors = (samples + traits_.samples - 1) / traits_.samples;
  const double worthwhile = static_cast<double>(vectors) * std::min(vectorCost() / kLeastWorkForThread, 1.0);
  const int threads = launch.parallel ? std::max(1, static_cast<int>(std::min<double>(launch.threads, worthwhile))) : 1;
  const double workInChunk = chooseWorkInChunk(static_cast<double>(vectors) * vectorCost(), threads);
  Team team(launch, samples, std::max(static_cast<int64_t>(workInChunk / vectorCost()), int64_t{1}) * traits_.samples);
  const auto entry = reinterpret_cast<Entry>(entry_.get());
  const int64_t copies = copiesOfSums(launch.samples);
  const auto takeChunks = [&] {
    entry(first > 0 ? buffersFrom(first, 0, launch).data() : launch.buffers.data(), launch.sampleStrides.data(), &team);
  };
  const auto takeShares = [&] {
    const int64_t length = (vectors + copies - 1) / copies * traits_.samples;
    for (int64_t start = 0; (start = team.next.fetch_add(length)) < team.stop;) {
      Share(team, start, std::min(length, samples - start))
          .run(entry, buffersFrom(first + start, start / length, launch).data(), launch.sampleStrides.data());
      if (team.poll != nullptr) team.poll(&team);
    }
  };
  const auto work = [&] { copies > 0 ? team.work(takeShares) : team.work(takeChunks); };
  if (threads == 1) {
    work();
  } else {
    launch.parallel(threads, work);
  }
  return team.stop;
}

}  // namespace cfopt::codegen

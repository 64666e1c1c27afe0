#include "runtime/process.h"

#include <ATen/Parallel.h>
#include <ATen/TensorIterator.h>
#include <pthread.h>
#include <unistd.h>

#include <chrono>
#include <future>

#include "cfopt/vmap.h"
#include "support/progress.h"

namespace cfopt {
namespace {

using Clock = std::chrono::steady_clock;

/// Asking may mean waiting for Python's global lock.
constexpr std::chrono::milliseconds kPollInterval(50);

std::mutex cacheMutex;
bool isForkedChild = false;

[[maybe_unused]] const int forkHandlers = pthread_atfork([] { cacheMutex.lock(); }, [] { cacheMutex.unlock(); },
                                                         [] {
                                                           isForkedChild = true;
                                                           cacheMutex.unlock();
                                                         });

struct Polling {
  const std::function<bool()>* question = nullptr;
  Clock::time_point lastAsked;
  bool wasInterrupted = false;
};
thread_local Polling polling;

/// This thread waits for it when it ends. At exit, that is before the libraries that it uses destroy their state.
void abandon(std::future<void> work) {
  struct Abandoned {
    pid_t owner = getpid();
    std::future<void> work;
  };
  // The future's destructor waits, and a forked child has not got the thread to wait for.
  using Wait = decltype([](const Abandoned* each) {
    if (each->owner == getpid()) delete each;
  });
  thread_local std::vector<std::unique_ptr<Abandoned, Wait>> abandoned;
  abandoned.emplace_back(new Abandoned{.work = std::move(work)});
}

}  // namespace

std::unique_lock<std::mutex> lockCaches() {
  return std::unique_lock(cacheMutex);
}

int threadCount() {
  return isForkedChild || at::in_parallel_region() ? 1 : at::get_num_threads();
}

void runOnThreads(int count, const std::function<void()>& work) {
  // at::parallel_for is a header that needs the OpenMP runtime which torch was built with; this is compiled into torch.
  const at::Tensor slots = at::empty({count}, at::kByte);
  at::TensorIterator::borrowing_nullary_op(slots).for_each([&](char**, const int64_t*, int64_t, int64_t) { work(); },
                                                           1);
}

bool isUnderTransform() {
  using c10::DispatchKey;
  constexpr c10::DispatchKeySet kTransforms{DispatchKey::FuncTorchDynamicLayerFrontMode,
                                            DispatchKey::Python,
                                            DispatchKey::Tracer,
                                            DispatchKey::Functionalize,
                                            DispatchKey::PreDispatch,
                                            DispatchKey::VmapMode};
  return c10::impl::tls_local_dispatch_key_set().included_.has_any(kTransforms);
}

InterruptScope::InterruptScope(const std::function<bool()>& interrupted) : outer_(polling.question) {
  polling.question = interrupted ? &interrupted : nullptr;
}

InterruptScope::~InterruptScope() {
  polling.question = outer_;
  polling.wasInterrupted = false;
}

bool hasInterruptScope() {
  return polling.question != nullptr;
}

bool isInterrupted() {
  if (polling.question == nullptr || polling.wasInterrupted) return polling.wasInterrupted;
  const Clock::time_point now = Clock::now();
  if (now - polling.lastAsked < kPollInterval) return false;
  polling.lastAsked = now;
  return polling.wasInterrupted = (*polling.question)();
}

void pollInterrupt() {
  if (isInterrupted()) throw Interrupted();
}

void runInterruptibly(const char* activity, std::function<void()> work) {
  std::future<void> done = std::async(std::launch::async, std::move(work));
  std::optional<ProgressLine> progress;
  while (done.wait_for(kPollInterval) == std::future_status::timeout) {
    if (!progress) progress.emplace(activity);
    if (!isInterrupted()) continue;
    abandon(std::move(done));
    throw Interrupted();
  }
  done.get();
}

}  // namespace cfopt

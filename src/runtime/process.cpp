#include "runtime/process.h"

#include <ATen/Parallel.h>
#include <ATen/TensorIterator.h>
#include <pthread.h>

#include <chrono>

#include "cfopt/vmap.h"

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

}  // namespace cfopt

// What the runtime needs of the process: its modes; and a lock, threads and interrupts, all of which survive fork().
#pragma once

#include <functional>
#include <mutex>

namespace cfopt {

/// The one lock for the runtime's caches. Hold it briefly: fork() waits for it, so that a child never finds it taken.
std::unique_lock<std::mutex> lockCaches();

/// The size of ATen's thread pool; 1 in a forked child, which has lost the pool's threads.
int threadCount();
/// Calls `work` on up to `count` of ATen's threads.
void runOnThreads(int count, const std::function<void()>& work);

/// Whether this thread is under a transform of torch.func, a tracer or a dispatch mode.
bool isUnderTransform();

/// Makes `interrupted` the question that this thread asks while the scope lasts.
class InterruptScope {
 public:
  explicit InterruptScope(const std::function<bool()>& interrupted);
  InterruptScope(const InterruptScope&) = delete;
  ~InterruptScope();

 private:
  const std::function<bool()>* outer_;
};

/// A base of an exception that stands for an interrupt outside any such scope. No slower way may be tried after it.
struct Signalled {};

bool hasInterruptScope();
/// Cheap enough for each trip of an interpreted loop. Once true, it stays true for the scope.
bool isInterrupted();
/// Throws Interrupted if so.
void pollInterrupt();

/// For long `work` that cannot poll, and that owns all it uses. A terminal shows the `activity`. An interrupt throws
/// Interrupted at once, and leaves the work to end on a thread of its own.
void runInterruptibly(const char* activity, std::function<void()> work);

}  // namespace cfopt

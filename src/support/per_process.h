// State behind a lock, for a process that may fork while another of its threads holds that lock.
#pragma once

#include <unistd.h>

#include <atomic>
#include <memory>

namespace cfopt {

/// This process's one `T`; a forked child makes its own. Never destroyed: another thread may be using it at exit.
template <class T>
T& perProcess() {
  struct Owned {
    pid_t owner = getpid();
    T value;
  };
  static std::atomic<Owned*> current;
  Owned* seen = current.load();
  if (seen != nullptr && seen->owner == getpid()) return seen->value;
  auto made = std::make_unique<Owned>();
  return current.compare_exchange_strong(seen, made.get()) ? made.release()->value : seen->value;
}

}  // namespace cfopt

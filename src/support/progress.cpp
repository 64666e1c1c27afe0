#include "support/progress.h"

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <iostream>

namespace cfopt {
namespace {

constexpr const char* kClearLine = "\r\033[K";
std::mutex activityMutex;
std::string currentActivity;
std::atomic<int> lines = 0;

void paintProgress(const std::stop_token& stop) {
  std::condition_variable_any wake;
  std::unique_lock lock(activityMutex);
  int seconds = 0;
  while (!wake.wait_for(lock, stop, std::chrono::seconds(1), [&] { return stop.stop_requested(); })) {
    std::cerr << kClearLine << "cf-opt: " << currentActivity << " (" << ++seconds << " s)" << std::flush;
  }
  if (seconds > 0) std::cerr << kClearLine << std::flush;
}

}  // namespace

void reportProgress(std::string activity) {
  const std::lock_guard lock(activityMutex);
  currentActivity = std::move(activity);
}

ProgressLine::ProgressLine(std::string activity) {
  if (lines++ > 0 || isatty(STDERR_FILENO) == 0) return;
  reportProgress(std::move(activity));
  painter_ = std::jthread(paintProgress);
}

ProgressLine::~ProgressLine() {
  --lines;
}

}  // namespace cfopt

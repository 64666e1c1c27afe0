// A line on the terminal that says what long work is doing.
#pragma once

#include <condition_variable>
#include <mutex>
#include <string>
#include <thread>

namespace cfopt {

/// Says what is being done now. It is shown only while a ProgressLine lives.
void reportProgress(std::string activity);

/// Shows the current activity and the time so far, once the work has taken a second, if standard error is a terminal.
class ProgressLine {
 public:
  /// Within another, it does nothing.
  explicit ProgressLine(std::string activity = "");
  ProgressLine(const ProgressLine&) = delete;
  ~ProgressLine();

 private:
  std::jthread painter_;
};

}  // namespace cfopt

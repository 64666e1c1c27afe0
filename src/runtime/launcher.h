// Where the runtime meets a back end. Each kind of device has one Launcher.
#pragma once

#include <c10/core/Device.h>

#include <memory>
#include <span>

#include "kernel/ir.h"

namespace cfopt {

struct Launch {
  c10::Device device;
  /// For each of the kernel's buffers that is not Private.
  std::span<void* const> buffers;
  std::span<const int64_t> sampleStrides;
  int64_t samples;
};

/// How a kernel's loops run.
struct Pace {
  int64_t lanes = 1;    // The samples that wait for the longest among them.
  double tripCost = 0;  // Roughly, in instructions for one sample.
};

/// Whether ATen, which shares each operator among all `workers`, beats a kernel that gives each sample one of them.
bool leavesWorkersIdle(int64_t elements, int64_t samples, int64_t workers);

class Launcher {
 public:
  virtual ~Launcher() = default;

  /// Gives the lowest sample that failed a Check. Throws Interrupted.
  virtual std::optional<int64_t> run(const Launch& launch) const = 0;
  /// The copies of each Sum that a launch needs.
  virtual int64_t copiesOfSums(int64_t /*samples*/) const { return 1; }
  /// Whether ATen would be faster, by sharing each operator among the threads that so few samples leave idle.
  virtual bool leavesThreadsIdle(int64_t /*samples*/) const { return false; }
  virtual Pace pace() const { return {}; }
  /// The back end's decisions, one to a line.
  virtual std::string explanation() const = 0;
};

bool hasLauncher(c10::DeviceType device);
std::unique_ptr<Launcher> makeLauncher(const kernel::Kernel& kernel, c10::DeviceType device, bool fastmath,
                                       bool isSingle);

}  // namespace cfopt

// Weights that were saved from a device which this process lacks: they are read onto the CPU, and saved as they were.
#pragma once

#include "archive/module_reader.h"
#include "cfopt/archive.h"

namespace cfopt {

bool isPresent(c10::Device device);

/// The same memory, of which `displaced` now notes that it was saved from `device`.
at::DataPtr displace(at::DataPtr bytes, size_t size, c10::Device device, bool isAttribute,
                     std::vector<DisplacedStorage>& displaced);

/// Nothing, if every tensor of the archive can go to its own device. Otherwise the archive, less its extra files.
std::optional<Archive> readWithoutDevices(ZipReader& zip);

/// While one lives, the archive's displaced tensors name their own device, so that libtorch's pickler records it. They
/// cannot be computed with. Throws Error if the device of a weight cannot be kept.
class OriginalDevices {
 public:
  explicit OriginalDevices(const Archive& archive);
  ~OriginalDevices();
  OriginalDevices(const OriginalDevices&) = delete;
  OriginalDevices& operator=(const OriginalDevices&) = delete;

 private:
  std::vector<at::Tensor> relabelled_;
};

}  // namespace cfopt

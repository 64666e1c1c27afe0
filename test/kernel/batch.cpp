#include "batch.h"

#include <fmt/format.h>
#include <cmath>

#include "interpreter.h"

namespace cfopt::testing {

using Role = kernel::Buffer::Role;

Batch::Batch(const kernel::Kernel& kernel, int64_t sampleCount) : samples(sampleCount) {
  for (const kernel::Buffer& buffer : kernel.buffers) {
    if (buffer.role == Role::Private) continue;
    buffers.push_back(buffer);
    strides.push_back(buffer.role == Role::Shared ? 0 : buffer.sampleStride.value_or(buffer.size + 3));
    bytes.emplace_back((std::max<int64_t>(samples - 1, 0) * strides.back() + buffer.size) * bytesOf(buffer.storage));
  }
}

std::vector<void*> Batch::pointers() {
  std::vector<void*> starts;
  starts.reserve(bytes.size());
  for (std::vector<uint8_t>& memory : bytes) starts.push_back(memory.data());
  return starts;
}

std::string firstDifference(const Batch& expected, const Batch& actual, std::optional<int64_t> failedSample) {
  for (size_t i = 0; i < expected.buffers.size(); ++i) {
    const kernel::Buffer& buffer = expected.buffers[i];
    const int size = bytesOf(buffer.storage);
    int64_t count = std::ssize(expected.bytes[i]) / size;
    if (failedSample && buffer.role == Role::Output) count = *failedSample * expected.strides[i];
    if (failedSample && buffer.role == Role::InOut) count = *failedSample * expected.strides[i] + buffer.size;
    for (int64_t element = 0; element < count; ++element) {
      const uint8_t *left = &expected.bytes[i][element * size], *right = &actual.bytes[i][element * size];
      const Number a = readElement(buffer.storage, left), b = readElement(buffer.storage, right);
      if (std::memcmp(left, right, size) == 0 || (std::isnan(a.real) && std::isnan(b.real))) continue;
      return fmt::format("buffer {}, element {} at stride {}: expected {}|{}, got {}|{}", i, element,
                         expected.strides[i], a.integer, a.real, b.integer, b.real);
    }
  }
  return "";
}

}  // namespace cfopt::testing

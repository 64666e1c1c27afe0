#pragma once

#include <torch/csrc/jit/frontend/source_range.h>

#include <memory>
#include <string>

namespace cfopt {

/// Maps an archive's generated code back to the user's source, from the bytes of its .debug_pkl record.
/// libtorch does not export its own reader.
std::shared_ptr<torch::jit::SourceRangeUnpickler> readSourceMap(const std::string& pickle);

}  // namespace cfopt

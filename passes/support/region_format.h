// The stored form of a region: the graph inside a cf::cond or cf::while_loop. docs/formats.md describes it.
//
// libtorch's own text forms lose inf, NaN, large floats or non-ASCII text, so this one is JSON with exact floats.
#pragma once

#include "support/jit.h"

namespace cfopt {

inline constexpr int kRegionVersion = 1;

/// Whether a value of this type can exist inside a region.
bool isStorable(const TypePtr& type);

/// The graph may hold no calls, no tensor constants and only storable types.
std::string writeRegion(Graph& graph);

/// Throws Error for text that is not a valid region, or is of a later version.
GraphPtr readRegion(std::string_view text);

inline std::vector<TypePtr> regionInputTypes() {
  return {c10::TensorType::get(), c10::ListType::ofTensors(), c10::ListType::ofInts(), c10::ListType::ofFloats()};
}

}  // namespace cfopt

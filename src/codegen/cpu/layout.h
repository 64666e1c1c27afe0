// Where the CPU back end keeps each buffer.
#pragma once

#include <map>
#include <set>
#include <vector>

#include "kernel/analysis/uniformity.h"

namespace cfopt::codegen {

struct Layout {
  enum class Place : uint8_t {
    Direct,  // In the caller's memory, gathered and scattered.
    Scalar,  // One scratch array for all lanes.
    Rows,    // A scratch array with a row of lanes for each element. A caller's buffer is copied in and out.
  };

  Place place = Place::Direct;
  int64_t rows = 0;
  int64_t likelyRows = 0;  // Those that a sample likely touches, which of a tape are few.
  /// The row of each offset, if only some elements have one.
  std::map<int64_t, int64_t> sparseRows;
  bool isFilled = false, isFlushed = false;
  /// Of the sparse rows, the offsets to flush.
  std::set<int64_t> sparseStores;
};

/// One for each buffer.
std::vector<Layout> chooseLayouts(const kernel::BatchFacts& facts, bool holdsOneSample);

/// What a sample still needs of the top level when it waits to resume the packed loop.
struct Baggage {
  std::vector<kernel::Value> values;  // Defined before the loop.
  std::vector<int> buffers;           // Kept as rows.
};

Baggage findBaggage(const kernel::BatchFacts& facts, const std::vector<Layout>& layouts);

}  // namespace cfopt::codegen

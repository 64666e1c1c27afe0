// How the threads of a block share one sample. They all run its scalar code, and so take the same path. The trips of a
// *spread* loop are dealt out among them.
#pragma once

#include "kernel/analysis/uniformity.h"

namespace cfopt::codegen {

struct SpreadLoop {
  /// From the outside in. Each but the last ends with the next, and hands it its carries.
  std::vector<const kernel::Instruction*> nest;
  int64_t trips = 1;                   // Of all of them together.
  std::vector<kernel::Op> reductions;  // For each carry.
  std::set<int> ownBuffers;            // Of which each thread needs one.
  std::set<int> crowdedSums;           // To whose elements several trips may add.
  std::set<int> stridedBuffers;        // Whose elements in neighbouring trips lie apart.
  bool checks = false;
  double tripCost = 0;
};

struct Spreading {
  std::map<const kernel::Instruction*, SpreadLoop> loops;  // By the outermost.
  double cost = 0;                                         // Of a sample, for each thread.
  /// The instructions that must wait for all threads, since they touch what another has touched.
  std::set<const kernel::Instruction*> barriers;
};

class SpreadingChoices {
 public:
  explicit SpreadingChoices(const kernel::BatchFacts& facts);

  /// The cheapest for so many threads, without its barriers.
  Spreading choose(int threads) const;

 private:
  void study(const kernel::Instruction& loop);
  double choose(const kernel::Instruction& instruction, int threads, Spreading& chosen) const;

  const kernel::BatchFacts& facts_;
  std::set<const kernel::Instruction*> setup_;
  bool mayFail_ = false;
  std::multimap<const kernel::Instruction*, SpreadLoop> choices_;
};

/// Adds the barriers that `instructions` need, if they start after one. The threads have the `common` buffers together.
void placeBarriers(Spreading& spreading, std::span<const kernel::Instruction* const> instructions,
                   const std::set<int>& common);

}  // namespace cfopt::codegen

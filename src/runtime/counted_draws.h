// A program whose random numbers are a pure function of further inputs: the sample's number, and a key from each
// generator. So its draws are the same in a kernel, in a backward pass and in the interpreter, however samples are
// grouped.
#pragma once

#include <mutex>

#include "specialise/specialise.h"

namespace cfopt {

class CountedDraws {
 public:
  /// Of a normalised graph. A draw that its operator's row cannot write stays as it is.
  explicit CountedDraws(Graph& source);

  bool hasAny() const { return !generators_.empty(); }
  const GraphPtr& graph() const { return graph_; }

  /// The inputs of the source, with the further ones. The keys are zero.
  Stack withStreams(Stack arguments, int64_t samples, c10::Device device) const;
  /// Draws the keys that the typed graph for these inputs reads.
  void drawKeys(const Stack& inputs, const TypedGraph& typed) const;

 private:
  at::Tensor sampleNumbers(int64_t samples, c10::Device device) const;

  GraphPtr graph_;
  std::vector<Value*> generators_;  // For each key: an input, a constant, or null for the default.
  mutable std::mutex mutex_;
  mutable at::Tensor numbers_;  // Of the largest batch on the CPU so far.
};

}  // namespace cfopt

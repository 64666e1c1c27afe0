// What is the same for all the samples that run together, and so stays scalar.
#pragma once

#include <algorithm>
#include <set>
#include <vector>

#include "kernel/analysis/element_loops.h"

namespace cfopt::kernel {

class Uniformity {
 public:
  /// `packedLoop` is a top-level loop whose lanes are refilled, so that they need not be on the same trip.
  Uniformity(const Kernel& kernel, const Definitions& definitions, const Instruction* packedLoop = nullptr);
  /// For one sample at a time, whose lanes are the trips of `loops`.
  Uniformity(const Kernel& kernel, const Definitions& definitions, const ElementLoops& loops);

  bool varies(Value value) const { return values_[value]; }
  bool anyVaries(const std::vector<Value>& values) const {
    return std::ranges::any_of(values, [&](Value value) { return varies(value); });
  }
  /// For each value, whether it varies.
  const std::vector<bool>& varying() const { return values_; }
  bool bufferVaries(int buffer) const { return buffers_[buffer]; }
  /// Whether lanes may part at an If or a Loop.
  bool diverges(const Instruction& instruction) const;
  /// Whether nothing in `instruction` varies.
  bool isUniform(const Instruction& instruction) const;
  /// See findHomes.
  const Block* homeOf(int buffer) const { return homes_[buffer]; }

  /// The top-level instructions that can run once, before the first sample, in place of once for each.
  std::set<const Instruction*> findSetup() const;

 private:
  void visit(const Block& block, std::vector<const Block*> sinceDivergence);
  void mark(std::vector<bool>& set, int64_t member, bool condition);
  void markRewrittenBuffers();
  void markTrips(const Block& block);

  const Kernel& kernel_;
  const Definitions& definitions_;
  const Instruction* packedLoop_;
  std::vector<const Block*> homes_;
  std::vector<bool> values_, buffers_;
  bool changed_ = true;
};

/// The Facts, and what varies between lanes: samples, given the top-level loop to refill, or else trips of one sample.
struct BatchFacts : Facts {
  explicit BatchFacts(const Kernel& studied, std::optional<int> packedOrdinal = std::nullopt)
      : Facts(studied),
        kernel(studied),
        packedLoop(topLevelLoop(studied, packedOrdinal)),
        uniformity(studied, definitions, packedLoop) {}

  struct OneSample {};
  BatchFacts(const Kernel& studied, OneSample)
      : Facts(studied),
        kernel(studied),
        packedLoop(nullptr),
        elementLoops(findElementLoops(studied, *this)),
        uniformity(studied, definitions, elementLoops) {}

  const Kernel& kernel;
  const Instruction* packedLoop;
  ElementLoops elementLoops;
  Uniformity uniformity;
};

/// The values that the samples take from `setup`, but for constants.
std::set<Value> setupResults(const Kernel& kernel, const std::set<const Instruction*>& setup);

}  // namespace cfopt::kernel

#pragma once

#include <span>
#include <vector>

#include "kernel/builder.h"

namespace cfopt::kernel {

/// Copies a kernel through a Builder, which folds it again. A pass overrides `rewrite` for what it changes.
class Rewriter {
 public:
  explicit Rewriter(const Kernel& source);
  virtual ~Rewriter() = default;

  Kernel run() &&;

 protected:
  virtual void rewrite(const Instruction& instruction) { copy(instruction); }
  /// The new value that stands for one of the source.
  virtual Value mapped(Value value) { return mapping_.at(value); }

  void copy(const Instruction& instruction);
  /// Rewrites the instructions of `block` in the current place, and gives what it yields.
  std::vector<Value> inlineBlock(const Block& block);
  std::vector<Value> allMapped(std::span<const Value> values);
  void bind(Value old, Value replacement) { mapping_.at(old) = replacement; }
  void bind(std::span<const Value> old, std::span<const Value> replacements);

  const Kernel& source_;
  Builder build_;

 private:
  std::vector<Value> mapping_;
};

/// All but the first `count` of `values`.
inline std::vector<Value> after(size_t count, const std::vector<Value>& values) {
  return {values.begin() + static_cast<ptrdiff_t>(count), values.end()};
}

}  // namespace cfopt::kernel

// A kernel's arguments and results.
#pragma once

#include "operators/forms/code.h"
#include "translate/translate.h"

namespace cfopt::translate {

/// A kernel that `goesBack` holds gradients and tapes too, and more than one copy of the code.
forms::Limits limitsFor(Size size, c10::Device device, bool goesBack = false);

/// Where the kernel runs.
c10::Device deviceOf(const Signature& signature, const Settings& settings);

class Frame {
 public:
  Frame(Routine& routine, forms::Code& code, const Signature& signature, const Settings& settings);

  c10::Device device() const { return device_; }

  /// A stand-in or a number for each input. The kernel may store to the leaves among `written`.
  Stack receive(const TypedGraph& typed, const std::vector<size_t>& written = {});
  /// Of a leaf that is plain memory.
  forms::View addArgument(size_t leaf, std::string name, bool isWritten = false);
  /// The caller's memory behind a leaf that was received.
  const forms::View& memoryOf(size_t leaf) const { return memories_.at(leaf); }

  /// Gives the number of the result. A tensor needs its value in the typed graph.
  size_t deliver(const IValue& value, const Value* typed = nullptr);
  /// The memory of the next result: a row-major tensor for each sample, or with `isSum` one for all.
  forms::View addResult(at::IntArrayRef sizes, at::ScalarType dtype, bool isSum);

 private:
  forms::View addBuffer(Binding binding, kernel::Buffer::Role role, const Layout& layout, std::string name);
  forms::View addResult(Layout layout, bool isSum);
  IValue receive(const Value* input, size_t leaf, bool isWritten);

  Routine& routine_;
  forms::Code& code_;
  const Signature& signature_;
  bool isSingle_;
  c10::Device device_;
  std::map<size_t, forms::View> memories_;  // By leaf.
};

}  // namespace cfopt::translate

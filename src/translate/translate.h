// From a TorchScript graph and the signature of its arguments to a kernel for one sample.
#pragma once

#include "kernel/ir.h"
#include "specialise/signature.h"

namespace cfopt::translate {

/// How large a tensor or operator a kernel takes on.
enum class Size : uint8_t {
  Tiny,        // Where there is no control flow to gain on.
  Profitable,  // Up to where ATen is faster.
  Utmost,
};

struct Settings {
  /// There is no batch, so a tensor that is not Batched may be written.
  bool isSingle = false;
  Size size = Size::Profitable;
  /// The kernel's only result tells which `raise` the sample reaches; see Translation::raiseStatements.
  bool diagnoses = false;
  /// A result that is a known number gets a buffer too, rather than staying in Translation::outputs.
  bool storesKnownResults = false;
  /// Otherwise warnings are left out, as they are where nobody could give them.
  bool reportsWarnings = true;
  /// By leaf: the Python numbers that the kernel reads at run time, rather than being specialised on them.
  std::vector<bool> variableNumbers;
};

/// What the launch passes for one of the kernel's buffers.
struct Binding {
  enum class Source : uint8_t {
    Argument,  // The memory of leaf `index`.
    Number,    // Leaf `index`, as one int64, double or bool.
    Strides,   // The strides of one sample of leaf `index`, as int64.
    Result,    // A new tensor, as Translation::results[index] describes it.
  };

  Source source;
  size_t index;
};

/// A boxed leaf of Translation::outputs that stands for one of the results.
struct ResultLeaf {
  size_t index;
};

struct Translation {
  kernel::Kernel kernel;
  std::vector<Binding> bindings;  // For each buffer that is not Private.
  std::vector<Layout> results;
  Stack outputs;  // The graph's, with a ResultLeaf for each tensor and for each number that depends on the data.
  std::vector<size_t> writtenLeaves;
  /// For each output: whether, in the original, it may share memory with an argument or with another result.
  std::vector<bool> isAlias;
  /// The `raise` statements that need no operands. A diagnosis of n > 0 means the nth of them.
  std::vector<const Node*> raiseStatements;
  /// The text of each warning, and the result that tells which samples reached it.
  std::vector<std::pair<std::string, ResultLeaf>> warnings;
  bool alwaysRaises = false;
};

/// Throws Refusal if the graph cannot be one kernel.
Translation translate(const Graph& graph, c10::ArrayRef<IValue> arguments, const Settings& settings);

/// Whether the node and all inside it could be part of a kernel, given suitable operands.
bool mayTranslate(const Node* node);

}  // namespace cfopt::translate

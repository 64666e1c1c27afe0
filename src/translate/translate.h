// From a graph and the signature of its arguments, by way of the typed graph, to a kernel for one sample.
#pragma once

#include "kernel/ir.h"
#include "specialise/specialise.h"

namespace cfopt::translate {

/// How large a tensor or operator a kernel takes on.
enum class Size : uint8_t {
  Tiny,        // Where there is no control flow to gain on.
  Profitable,  // Up to where ATen is faster.
  Utmost,
};

struct Settings : SpecialiseOptions {
  Size size = Size::Profitable;
  /// The kernel's only result tells which `raise` the sample reaches; see Translation::raiseStatements.
  bool diagnoses = false;
  /// It is called from C: a result that is a known number gets a buffer too, and warnings are left out.
  bool standsAlone = false;
  bool fastmath = false;
  /// It is one step of a plan, and may run on each trip of a loop.
  bool isStep = false;
};

/// What the launch passes for one of the kernel's buffers.
struct Binding {
  enum class Source : uint8_t {
    Argument,  // The memory of leaf `index`.
    Written,   // The same, to be stored to.
    Upload,    // A copy of that memory on the GPU.
    Number,    // Leaf `index`, as one int64, double or bool, or the element of a CPU scalar.
    Stride,    // Of dimension `dim` of leaf `index`, as an int64.
    Result,    // A new tensor, as Routine::results[index] describes it.
    Sum,       // The same, for the whole batch.
  };
  Source source;
  size_t index;
  int64_t dim = 0;
};

/// A kernel, and how to call it.
struct Routine {
  kernel::Kernel kernel;
  std::vector<Binding> bindings;  // For each buffer that is not Private.
  std::vector<Layout> results;    // The kernel writes them on its own device, and they then go to theirs.
};

/// If it is to be differentiated, it writes to no argument, and its first results are the outputs of the typed graph.
struct Translation : Routine {
  TypedGraph typed;
  Stack outputs;  // As typed.results, but each ResultLeaf names one of `results`.
  /// The `raise` statements that need no operands. A diagnosis of n > 0 means the nth of them.
  std::vector<const Node*> raiseStatements;
  /// The text of each warning, and the result that tells which samples reached it.
  std::vector<std::pair<std::string, ResultLeaf>> warnings;
  /// By output that has a history on some paths only: the result that tells which samples took one of them.
  std::map<size_t, ResultLeaf> histories;
  /// The result that has each sample's trips, as an int32, if a backward pass may want to group samples by them.
  std::optional<ResultLeaf> trips;
  /// A sample that has no error may have to be run another way, after others have written to the arguments.
  bool mayLeaveAfterWrites = false;
};

/// Throws Refusal if the graph cannot be one kernel.
Translation translate(const Graph& graph, c10::ArrayRef<IValue> arguments, Settings settings);

}  // namespace cfopt::translate

#pragma once

#include <torch/csrc/jit/runtime/interpreter.h>

#include "support/tree.h"

namespace cfopt {

/// TorchScript's interpreter on a graph just as it is. The optimising executor is left out, since it gives wrong
/// gradients under vmap. Loops can be interrupted, and a division that would end the process raises instead.
class Interpreter {
 public:
  /// `name` is the function's in tracebacks.
  explicit Interpreter(Graph& graph, std::string name = "<compiled>");

  Stack run(Stack arguments) const;

 private:
  torch::jit::Code code_;
};

/// A sample of the batch ends in an error, which only running that sample in the interpreter can tell.
struct SampleFailed : std::exception {
  explicit SampleFailed(int64_t sample) : sample(sample) {}

  int64_t sample;
};

/// A second base of what `rethrowForSample` throws.
struct InSample {
  int64_t sample;
};

/// Throws the exception that is being handled again, with the number of the sample in its message.
[[noreturn]] void rethrowForSample(int64_t sample);

}  // namespace cfopt

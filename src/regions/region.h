// A region in the forms in which it runs. It takes (condition, tensors, ints, floats) and gives a list of tensors.
#pragma once

#include <torch/csrc/jit/runtime/interpreter.h>

#include <mutex>

#include "support/jit.h"

namespace cfopt {

class Region {
 public:
  enum class Form : uint8_t {
    Plain,    // As it was written, for one sample.
    Batched,  // The select form, for vmap.
    Shapes,   // On meta tensors: every side and each loop body once, raising if their shapes differ.
  };

  /// Parses each text once per process.
  static std::shared_ptr<Region> of(const std::string& text);

  explicit Region(GraphPtr graph) : graph_(std::move(graph)) {}

  const Graph& graph() const { return *graph_; }

  std::vector<at::Tensor> run(Form form, torch::jit::Stack arguments);

 private:
  struct Compiled {
    std::once_flag once;
    std::optional<torch::jit::Code> code;
  };

  GraphPtr graph_;
  std::array<Compiled, 3> forms_;
};

}  // namespace cfopt

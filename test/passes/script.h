// Scripts a function for a test, and compares a rewritten graph with it.
#pragma once

#include <gtest/gtest.h>
#include <torch/csrc/jit/api/function_impl.h>
#include <torch/csrc/jit/testing/file_check.h>
#include <torch/jit.h>

#include "passes/pipeline.h"
#include "support/errors.h"

namespace cfopt::test {

using torch::jit::testing::FileCheck;

class Script {
 public:
  /// `source` defines `f`.
  explicit Script(const std::string& source) : unit_(torch::jit::compile(source)) {}

  torch::jit::Function& function() const { return unit_->get_function("f"); }
  Graph& graph() const { return graphOf(function()); }

  LoweredGraph after(std::vector<std::string> passes, Target target = Target::Vmap) const {
    return lowerGraph(graph(), {.target = target, .passes = std::move(passes)});
  }

  /// Each call gives the same result or error, and leaves the same arguments, as the original.
  void expectSameAs(const GraphPtr& rewritten, const std::vector<std::vector<at::Tensor>>& calls) const {
    rewritten->lint();
    for (const auto& call : calls) EXPECT_EQ(outcome(rewritten, call), outcome(graph().copy(), call));
  }

 private:
  static std::string outcome(const GraphPtr& graph, const std::vector<at::Tensor>& call) {
    const torch::jit::GraphOptimizerEnabledGuard plainInterpreter(false);
    torch::jit::Stack arguments;
    for (const at::Tensor& tensor : call) arguments.emplace_back(tensor.clone());
    std::string text;
    try {
      text = c10::str(torch::jit::GraphFunction("f", graph, nullptr)(arguments));
    } catch (const std::exception& error) {
      text = lastLineOf(error);
    }
    return text + c10::str(at::ArrayRef(arguments));
  }

  std::shared_ptr<torch::jit::CompilationUnit> unit_;
};

inline at::Tensor number(double value) {
  return at::scalar_tensor(value);
}

inline at::Tensor whole(int64_t value) {
  return at::scalar_tensor(value, at::kLong);
}

inline const std::vector<std::vector<at::Tensor>> kBothSigns = {{number(2)}, {number(-3)}, {number(0)}};

inline GraphPtr forTracer(const Script& script, Strategy strategy) {
  return lowerGraph(script.graph(), {.target = Target::Trace, .strategy = strategy}).graph;
}

}  // namespace cfopt::test

// A function or method as the runtime sees it: a graph whose inputs are all that it reads.
#pragma once

#include <torch/csrc/jit/api/module.h>

#include "passes/support/emitter.h"
#include "support/tree.h"

namespace cfopt {

class Program {
 public:
  /// With `body`, a graph that stands for the function's, in place of the normalised one.
  explicit Program(torch::jit::Function& function, std::optional<torch::jit::Module> module = {},
                   GraphPtr body = nullptr);

  /// With a graph that may take further inputs, and that is its own original.
  Program replacedBy(GraphPtr graph) const;

  /// Without `self`.
  const c10::FunctionSchema& schema() const { return schema_; }

  /// Adds keyword arguments and defaults. Throws Error if the arguments do not fit.
  void completeArguments(Stack& arguments, const torch::jit::Kwargs& keywords) const;

  /// The function as it was written.
  Graph& original() const { return *original_; }
  /// What `original` takes for these arguments.
  Stack withSelf(c10::ArrayRef<IValue> arguments) const;

  /// Normalised. Its inputs are the arguments, then the attributes that it reads but never rebinds, then its tensor
  /// constants.
  const GraphPtr& graph() const { return graph_; }
  /// Adds the current values of those further inputs.
  void appendState(Stack& arguments) const;
  /// The same inputs, with the constants on the GPU that the others are on. Nothing if there is none, or no constant.
  std::optional<Stack> withConstantsOnGpu(const Stack& inputs) const;
  /// The inputs of `graph`, as read in a graph that has those of `original`.
  std::vector<Value*> readInputs(const Emitter& emit) const;

 private:
  void liftAttributes();
  void liftTensorConstants();

  struct Attribute {
    int owner;  // Another attribute, or kSelf.
    size_t slot;
  };
  static constexpr int kSelf = -1;

  std::optional<torch::jit::Module> module_;
  c10::FunctionSchema schema_;
  GraphPtr original_;
  GraphPtr graph_;
  std::vector<Attribute> attributes_;
  std::vector<int> stateInputs_;  // The attribute behind each input.
  Stack constants_;
  struct MovedConstants {
    std::mutex mutex;
    std::unordered_map<c10::Device, Stack> byDevice;
  };
  std::shared_ptr<MovedConstants> moved_ = std::make_shared<MovedConstants>();
};

/// A copy for calls that need no gradients, in which `with torch.no_grad()` does nothing and is left out.
GraphPtr withoutGradModes(Graph& graph);

}  // namespace cfopt

#pragma once

#include <atomic>

#include "runtime/interpreter.h"
#include "runtime/loaded_routine.h"

namespace cfopt {

/// What a backward pass is given. Gradients and flags are by leaf, and a gradient may be undefined.
struct GradientRequest {
  Stack arguments;
  std::optional<int64_t> samples;  // None for a single sample.
  /// The leaves that the program writes. What they end up holding follows its outputs.
  std::vector<size_t> writtenLeaves;
  Tensors gradients;  // Of the outputs.
  std::vector<bool> isWanted;
};

/// The gradients of a graph by running it again under autograd, which serves any order and any transform.
class Rerun {
 public:
  /// With `bounded`, the gradients are given for the padded results of that typed graph.
  explicit Rerun(const Graph& graph, std::optional<TypedGraph> bounded = {});

  Tensors gradients(const GradientRequest& request, const char* reason) const;
  /// Notes that a backward pass had no need of it.
  void noteUnused() const { reason_ = nullptr; }
  /// Empty unless the latest backward pass came here.
  std::string explanation() const;

  enum class Way : uint8_t { SelectForm, OneByOne };
  struct Form {
    Interpreter interpreter;
    std::string remarks;  // What lowering left as it was, one to a line.
  };
  /// Lowers the graph on first use.
  const Form& formFor(Way way) const;

 private:
  /// Nothing if the select form cannot run.
  std::optional<Tensors> differentiate(const GradientRequest& request, Way way) const;
  Stack run(const Stack& arguments, const GradientRequest& request, Way way) const;

  GraphPtr graph_;
  std::optional<TypedGraph> bounded_;
  std::vector<std::shared_ptr<torch::jit::CompilationUnit>> units_;  // Of its classes, which a node may outlive.
  mutable std::array<std::optional<Form>, 2> forms_;
  mutable std::atomic<const char*> reason_ = nullptr;
};

/// Whether any of them has one. False where a transform hides the elements.
bool holdsNan(const Tensors& tensors);

}  // namespace cfopt

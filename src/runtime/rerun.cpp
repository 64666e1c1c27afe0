#include "runtime/rerun.h"

#include <torch/csrc/autograd/autograd.h>

#include "passes/pipeline.h"
#include "runtime/batch.h"
#include "runtime/process.h"
#include "runtime/ragged.h"
#include "runtime/vmap_layer.h"

namespace cfopt {

bool holdsNan(const Tensors& tensors) {
  return std::ranges::any_of(
      tensors, [](const at::Tensor& tensor) { return isPlainMemory(tensor) && tensor.isnan().any().item<bool>(); });
}

Rerun::Rerun(const Graph& graph, std::optional<TypedGraph> bounded)
    : graph_(const_cast<Graph&>(graph).shared_from_this()), bounded_(std::move(bounded)) {
  for (const Node* node : allNodes(graph_->block())) {
    if (node->kind() == prim::CreateObject)
      units_.push_back(node->output()->type()->expectRef<c10::ClassType>().compilation_unit());
  }
}

std::string Rerun::explanation() const {
  const char* reason = reason_;
  return reason != nullptr ? c10::str("The latest backward pass ran the program again under autograd: ", reason, "\n")
                           : "";
}

const Rerun::Form& Rerun::formFor(Way way) const {
  std::optional<Form>& form = forms_.at(static_cast<size_t>(way));
  if (const auto lock = lockCaches(); form) return *form;
  const LoweredGraph lowered = way == Way::SelectForm ? selectGraph(*graph_) : LoweredGraph{graph_};
  Form made{Interpreter(*lowered.graph)};
  for (const Remark& remark : lowered.remarks) made.remarks += remark.str() + "\n";
  const auto lock = lockCaches();
  return form ? *form : form.emplace(std::move(made));
}

Stack Rerun::run(const Stack& arguments, const GradientRequest& request, Way way) const {
  const auto runOne = [&](const Stack& given) {
    const Stack copies = mapTensors(given, [&](const at::Tensor& tensor, size_t leaf) {
      return std::ranges::count(request.writtenLeaves, leaf) > 0 ? tensor.clone() : tensor;
    });
    Stack outputs = formFor(way).interpreter.run(copies);
    if (bounded_) outputs = paddedLike(*bounded_, outputs);
    const Stack leaves = leavesOf(copies);
    for (const size_t leaf : request.writtenLeaves) outputs.push_back(leaves[leaf]);
    return outputs;
  };
  if (!request.samples) return runOne(arguments);
  if (way == Way::SelectForm) return runUnderVmap(arguments, *request.samples, Randomness::Error, runOne);
  Stack results;
  for (int64_t sample = 0; sample < *request.samples; ++sample)
    results.emplace_back(c10::ivalue::Tuple::create(runOne(sampleOf(arguments, sample))));
  return results.empty() ? Stack() : childrenOf(stackResults(results));
}

std::optional<Tensors> Rerun::differentiate(const GradientRequest& request, Way way) const {
  const bool isRecorded = at::GradMode::is_enabled();
  const c10::InferenceMode records(false);  // Which turns gradients on.
  // Each leaf gets a name of its own, since one tensor may stand in several, or in another's history.
  Tensors inputs;
  const Stack arguments = mapTensors(request.arguments, [&](const at::Tensor& tensor, size_t leaf) {
    return request.isWanted[leaf] ? inputs.emplace_back(tensor.alias()) : tensor;
  });
  Stack trees;
  try {
    trees = run(arguments, request, way);
  } catch (const Signalled&) {
    throw;
  } catch (const std::exception&) {
    if (way == Way::OneByOne || isInterrupted()) throw;
    return std::nullopt;
  }
  Tensors outputs, gradients;
  mapTensors(trees, [&](const at::Tensor& output, size_t leaf) {
    const at::Tensor& gradient = request.gradients.at(leaf);
    if (!gradient.defined() || !output.requires_grad()) return output;
    // What is the same for all samples has a dimension for them in some ways of running, and not in others.
    outputs.push_back(output.dim() > gradient.dim() ? output[0] : output.expand(gradient.sizes()));
    gradients.push_back(gradient);
    return output;
  });
  Tensors results(request.isWanted.size());
  if (outputs.empty()) return results;
  const Tensors found =
      torch::autograd::grad(outputs, inputs, gradients, isRecorded, isRecorded, /*allow_unused=*/true);
  for (size_t leaf = 0, next = 0; leaf < results.size(); ++leaf) {
    if (request.isWanted[leaf]) results[leaf] = found[next++];
  }
  return results;
}

Tensors Rerun::gradients(const GradientRequest& request, const char* reason) const {
  reason_ = reason;
  // The select form sends a zero through what a sample's path ignores, which may turn it into NaN.
  const std::optional<Tensors> found = request.samples ? differentiate(request, Way::SelectForm) : std::nullopt;
  return found && !holdsNan(*found) ? *found : *differentiate(request, Way::OneByOne);
}

}  // namespace cfopt

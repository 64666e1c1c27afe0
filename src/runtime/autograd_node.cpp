#include "runtime/autograd_node.h"

#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/custom_function.h>

#include "runtime/process.h"

namespace cfopt {
namespace {

using torch::autograd::AutogradContext;

std::atomic<void (*)()> errorClearer = nullptr;

/// What a node keeps besides the tensors, which autograd saves for it.
struct Recording {
  GradientRequest request;
  FirstOrder backward;
  std::shared_ptr<const Rerun> rerun;
  std::vector<size_t> inputLeaves, outputLeaves;  // Those that are tensors.
};

/// While the forward pass lasts.
struct ForwardPass {
  c10::function_ref<Stack(const Stack&)> run;
  Recording recording;
  Tensors watched;  // Those that it has copies of, and that must not be written all the same.
  Stack outputs;
};

/// The trees without their tensors, which go to `tensors`, and their places to `leaves`.
Stack takeTensors(const Stack& trees, Tensors& tensors, std::vector<size_t>& leaves) {
  static const at::Tensor placeholder = at::empty({0});  // A tuple with an undefined tensor has no type.
  return mapTensors(trees, [&](const at::Tensor& tensor, size_t leaf) {
    tensors.push_back(tensor);
    leaves.push_back(leaf);
    return placeholder;
  });
}

Stack withTensors(const Stack& trees, c10::ArrayRef<at::Tensor> tensors) {
  size_t next = 0;
  return mapTensors(trees, [&](const at::Tensor&, size_t) { return tensors[next++]; });
}

const char* refusalOfBackward(const GradientRequest& request) {
  if (at::GradMode::is_enabled()) return "its gradients are differentiated in turn";
  const auto isPlain = [](const at::Tensor& gradient) {
    return !gradient.defined() || (isPlainMemory(gradient) && !gradient._fw_grad(0).defined());
  };
  return isUnderTransform() || !std::ranges::all_of(request.gradients, isPlain)
             ? "it runs under a transform, a tracer or a dispatch mode"
             : nullptr;
}

}  // namespace

/// Its name shows in a tensor's `grad_fn`.
struct CompiledCall : torch::autograd::Function<CompiledCall> {
  static Tensors forward(AutogradContext* context, at::TensorList inputs, ForwardPass* pass) {
    Recording& recording = pass->recording;
    const Stack outputs = pass->run(withTensors(recording.request.arguments, inputs));
    recording.request.gradients.resize(leavesOf(outputs).size());
    Tensors results, constants;
    pass->outputs = takeTensors(outputs, results, recording.outputLeaves);
    for (at::Tensor& result : results) {
      const bool isConstant = !result.requires_grad();
      result = result.detach();
      if (isConstant) constants.push_back(result);
    }
    context->mark_non_differentiable(constants);
    context->set_materialize_grads(false);
    Tensors saved = inputs.vec();
    std::ranges::copy(pass->watched, std::back_inserter(saved));
    context->save_for_backward(std::move(saved));
    context->saved_data["recording"] = box(std::move(recording));
    return results;
  }

  static Tensors backward(AutogradContext* context, const Tensors& gradients) {
    try {
      return gradientsOf(context, gradients);
    } catch (const std::exception&) {
      if (const auto clear = errorClearer.load(); clear != nullptr) clear();
      throw;
    }
  }

  static Tensors gradientsOf(AutogradContext* context, const Tensors& gradients) {
    const Recording& recording = *unbox<Recording>(context->saved_data["recording"]);
    GradientRequest request = recording.request;
    request.arguments = withTensors(request.arguments, context->get_saved_variables());
    for (size_t i = 0; i < gradients.size(); ++i) request.gradients[recording.outputLeaves[i]] = gradients[i];
    for (size_t i = 0; i < recording.inputLeaves.size(); ++i)
      request.isWanted[recording.inputLeaves[i]] = context->needs_input_grad(i);

    // The forward pass ran without autocast.
    const c10::impl::ExcludeDispatchKeyGuard noAutocast(c10::autocast_dispatch_keyset);
    const char* refusal = refusalOfBackward(request);
    auto found = refusal != nullptr ? refusal : recording.backward(request);
    recording.rerun->noteUnused();
    if (const auto* reason = std::get_if<const char*>(&found)) found = recording.rerun->gradients(request, *reason);
    Tensors results = c10::fmap(recording.inputLeaves, [&](size_t leaf) { return std::get<Tensors>(found)[leaf]; });
    results.emplace_back();  // For the ForwardPass.
    return results;
  }
};

void setErrorClearer(void (*clear)()) {
  errorClearer = clear;
}

Stack recordCall(GradientRequest request, const SavedLeaves& savedLeaves,
                 c10::function_ref<Stack(const Stack&)> forward, FirstOrder backward,
                 std::shared_ptr<const Rerun> rerun) {
  const Stack leaves = leavesOf(request.arguments);
  const std::vector<size_t> written = request.writtenLeaves;
  ForwardPass pass{forward, {std::move(request), std::move(backward), std::move(rerun)}};
  Recording& recording = pass.recording;
  recording.request.isWanted.resize(leaves.size());
  Tensors inputs;
  recording.request.arguments = takeTensors(recording.request.arguments, inputs, recording.inputLeaves);
  // The backward pass needs every input, even one that eager mode lets the caller write in between.
  for (size_t i = 0; i < inputs.size(); ++i) {
    const size_t leaf = recording.inputLeaves[i];
    const bool mustBeCopied = std::ranges::count(written, leaf) > 0 || inputs[i].is_inference();
    const bool isSaved = savedLeaves && std::ranges::count(*savedLeaves, leaf) > 0;
    const bool isWorthCopying = savedLeaves && (!isSaved || inputs[i].numel() <= kMaxCheaplyCopied);
    if (!mustBeCopied && !(isWorthCopying && isPlainMemory(inputs[i]) && !overlapsItself(inputs[i]))) continue;
    if (isSaved && !mustBeCopied) pass.watched.push_back(inputs[i]);
    inputs[i] = copyWithStrides(inputs[i], inputs[i].strides());
  }
  const Tensors results = CompiledCall::apply(at::TensorList(inputs), &pass);
  Stack outputs = withTensors(pass.outputs, results);
  for (const size_t leaf : written | std::views::reverse)
    tensorOf(leaves[leaf])->copy_(*tensorOf(torch::jit::pop(outputs)));
  return outputs;
}

Stack recordSteps(GradientRequest request, const SavedLeaves& savedLeaves,
                  c10::function_ref<Stack(const Stack&)> forward, std::shared_ptr<const Rerun> rerun) {
  // By leaf: the two ends of the graph that autograd records inside the node.
  const auto starts = std::make_shared<std::map<size_t, at::Tensor>>(),
             ends = std::make_shared<std::map<size_t, at::Tensor>>();
  const auto run = [&](const Stack& arguments) {
    const at::AutoGradMode records(true);
    const Stack outputs = forward(mapTensors(arguments, [&](const at::Tensor& tensor, size_t leaf) {
      return tensor.requires_grad() ? (*starts)[leaf] = tensor.detach().requires_grad_() : tensor;
    }));
    return mapTensors(outputs, [&](const at::Tensor& output, size_t leaf) {
      if (!output.requires_grad()) return output;
      // It stands for the output without holding its memory.
      at::Tensor end = at::empty_strided(output.sizes(), at::DimVector(output.dim()), output.options());
      torch::autograd::impl::set_gradient_edge(end, torch::autograd::impl::gradient_edge(output.alias()));
      (*ends)[leaf] = std::move(end);
      return output;
    });
  };
  const auto backward = [=](const GradientRequest& asked) -> std::variant<Tensors, const char*> {
    Tensors outputs, gradients, inputs, results(asked.isWanted.size());
    for (const auto& [leaf, end] : *ends) {
      if (!asked.gradients[leaf].defined()) continue;
      outputs.push_back(end);
      gradients.push_back(asked.gradients[leaf]);
    }
    if (outputs.empty()) return results;
    auto wanted = *starts | std::views::filter([&](const auto& start) { return asked.isWanted[start.first]; });
    std::ranges::copy(wanted | std::views::values, std::back_inserter(inputs));
    const bool retains = torch::autograd::get_current_graph_task_keep_graph();
    const Tensors found = torch::autograd::grad(outputs, inputs, gradients, retains, false, /*allow_unused=*/true);
    // A step gets zeros for the samples whose paths ignore its result.
    if (holdsNan(found)) return "it gave a NaN, which a path that a sample did not take may have caused";
    for (size_t next = 0; const size_t leaf : wanted | std::views::keys) results[leaf] = found[next++];
    return results;
  };
  return recordCall(std::move(request), savedLeaves, run, backward, std::move(rerun));
}

}  // namespace cfopt

// cf::cond and cf::while_loop. Each runs a closed region that holds one branch or one loop; a tracer sees one node.
#include <ATen/functorch/DynamicLayer.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>
#include <torch/csrc/autograd/functions/basic_ops.h>
#include <torch/csrc/autograd/functions/utils.h>
#include <torch/library.h>

#include "regions/region.h"
#include "specialise/specialise.h"
#include "support/absent.h"
#include "support/location.h"

namespace cfopt {
namespace {

using c10::impl::TorchDispatchModeKey;
using c10::impl::TorchDispatchModeTLS;
using Form = Region::Form;
using torch::jit::Stack;

constexpr size_t kArguments = 5;  // condition, region, tensors, ints, floats

std::vector<at::Tensor> tensorsOf(const Stack& stack) {
  const auto arguments = torch::jit::last(stack, kArguments);
  std::vector<at::Tensor> tensors = arguments[2].toTensorVector();
  tensors.push_back(arguments[0].toTensor());
  return tensors;
}

bool isFake(const at::Tensor& tensor) {
  return tensor.key_set().has(c10::DispatchKey::Python);
}

template <Form form>
void runRegion(const c10::OperatorHandle& /*op*/, Stack* stack) {
  Stack arguments = torch::jit::pop(*stack, kArguments);
  const std::shared_ptr<Region> region = Region::of(arguments[1].toStringRef());
  arguments.erase(arguments.begin() + 1);
  stack->emplace_back(region->run(form, std::move(arguments)));
}

/// What follows in a trace is recorded for one shape, so all paths must give it. If shapes alone cannot tell, the
/// cf::fix_shape after this operator checks each run of the trace.
void refuseRaggedPaths(const Stack& stack) {
  if (std::ranges::any_of(tensorsOf(stack), [](const at::Tensor& tensor) { return isAbsent(tensor); })) return;
  const c10::impl::ExcludeDispatchKeyGuard unseen(c10::python_ks);
  Stack arguments = torch::jit::last(stack, kArguments).vec();
  const std::shared_ptr<Region> region = Region::of(arguments[1].toStringRef());
  arguments.erase(arguments.begin() + 1);
  const auto standIn = [](const IValue& leaf) {
    return leaf.isTensor() ? at::empty(leaf.toTensor().sizes(), leaf.toTensor().dtype()) : leaf;
  };
  try {
    specialise(region->graph(), c10::fmap(arguments, [&](const IValue& each) { return mapLeaves(each, standIn); }),
               {.reader = Reader::PyTorch, .isSingle = true});
  } catch (const Refusal& refusal) {
    TORCH_CHECK(!refusal.isRagged, locate(refusal.node).str(),
                ": the paths through this line give values that differ in shape, dtype or length (", refusal.what(),
                "), so they cannot be traced together; give every path the same");
  } catch (const c10::Error&) {  // NOLINT(bugprone-empty-catch): the sizes are symbolic.
  }
}

/// libtorch has held autograd nodes by shared_ptr in some releases, and by intrusive_ptr in others.
template <class NodeType, class... Arguments>
auto makeNode(Arguments&&... arguments) {
  if constexpr (std::is_base_of_v<c10::intrusive_ptr_target, NodeType>) {
    return c10::make_intrusive<NodeType>(std::forward<Arguments>(arguments)...);
  } else {
    return std::make_shared<NodeType>(std::forward<Arguments>(arguments)...);
  }
}

void recordAsOneNode(const c10::OperatorHandle& op, Stack* stack) {
  const std::vector<at::Tensor> operands = tensorsOf(*stack);
  if (TorchDispatchModeTLS::get_mode(TorchDispatchModeKey::PROXY)) refuseRaggedPaths(*stack);
  Stack arguments = torch::jit::last(*stack, kArguments).vec();
  try {
    const at::AutoDispatchBelowAutograd below;
    op.callBoxed(stack);
  } catch (const std::exception& error) {
    // TorchScript loses the message of an error that has passed through a Python mode, so the region gives it again.
    const c10::impl::ExcludeDispatchKeyGuard unseen(c10::python_ks);
    if (*error.what() == '\0' && std::ranges::none_of(operands, isFake)) runRegion<Form::Plain>(op, &arguments);
    throw;
  }
  if (!torch::autograd::compute_requires_grad(operands)) return;
  torch::autograd::edge_list edges = torch::autograd::collect_next_edges(operands);
  const auto refusal =
      makeNode<torch::autograd::Error>("a tracer cannot record the backward pass of " + op.schema().name() +
                                           "; trace the forward pass, and differentiate the trace",
                                       std::move(edges));
  for (const at::Tensor& result : stack->back().toTensorVector()) {
    if (result.is_floating_point() || result.is_complex()) torch::autograd::set_history(result, refusal);
  }
}

/// Autograd and torch.func see the operators inside the region, and so need no rule for the whole.
void runDifferentiably(const c10::OperatorHandle& op, Stack* stack) {
  const std::vector<at::Tensor> operands = tensorsOf(*stack);
  const auto isVmap = [](const auto& layer) { return layer.key() == at::functorch::TransformType::Vmap; };
  if (std::ranges::any_of(at::functorch::getDynamicLayerStack(), isVmap)) return runRegion<Form::Batched>(op, stack);
  if (TorchDispatchModeTLS::get_mode(TorchDispatchModeKey::PROXY) || std::ranges::any_of(operands, isFake)) {
    return recordAsOneNode(op, stack);
  }
  if (std::ranges::any_of(operands, &at::Tensor::is_meta)) return runRegion<Form::Shapes>(op, stack);
  runRegion<Form::Plain>(op, stack);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(cf, library) {
  using c10::DispatchKey;
  using torch::CppFunction;
  for (const std::string name : {"cond", "while_loop"}) {
    // A region may raise or draw random numbers, so the node must not be deleted, merged or moved.
    const std::string schema =
        name + "(Tensor condition, str region, Tensor[] tensors, int[] ints, float[] floats) -> Tensor[]";
    library.def(torch::schema(schema.c_str(), c10::AliasAnalysisKind::CONSERVATIVE));
    library.impl(name.c_str(), DispatchKey::CompositeExplicitAutograd,
                 CppFunction::makeFromBoxedFunction<runRegion<Form::Plain>>());
    library.impl(name.c_str(), DispatchKey::Meta, CppFunction::makeFromBoxedFunction<runRegion<Form::Shapes>>());
    library.impl(name.c_str(), DispatchKey::Autograd, CppFunction::makeFromBoxedFunction<runDifferentiably>());
    for (const auto key : {DispatchKey::FuncTorchBatched, DispatchKey::FuncTorchVmapMode}) {
      library.impl(name.c_str(), key, CppFunction::makeFromBoxedFunction<runRegion<Form::Batched>>());
    }
  }
}

}  // namespace cfopt

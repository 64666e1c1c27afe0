#include "runtime/compiled_kernel.h"

#include "runtime/cuda/launcher.h"
#include "runtime/interpreter.h"
#include "runtime/process.h"
#include "specialise/bounded/values.h"

namespace cfopt {
namespace {

/// The first byte of a tensor that is not empty, and the byte after its last.
std::pair<const char*, const char*> spanOf(const at::Tensor& tensor) {
  const auto* first = static_cast<const char*>(tensor.const_data_ptr());
  const Layout layout{.sizes = at::DimVector(tensor.sizes()), .strides = at::DimVector(tensor.strides())};
  return {first, first + layout.extent() * tensor.element_size()};
}

bool holdsTrue(const at::Tensor& flags) {
  if (!flags.is_cpu()) return flags.any().item<bool>();
  return flags.numel() > 0 && std::memchr(flags.const_data_ptr(), 1, flags.numel()) != nullptr;
}

/// What the host must read of a GPU's results before it can hand them out; null if nothing.
const char* reasonToWaitFor(const translate::Translation& translation, bool isSingle) {
  const auto& results = translation.results;
  if (!translation.warnings.empty()) return "it may warn";
  if (std::ranges::any_of(translation.outputs, holdsBounded)) return "the size of a result follows the data";
  if (std::ranges::any_of(results, &c10::Device::is_cpu, &Layout::device)) return "a result is on the CPU";
  if (std::ranges::count(translation.bindings, translate::Binding::Source::Upload, &translate::Binding::source) > 0)
    return "a tensor that it reads is on the CPU";
  const auto isNumber = [&](const IValue& leaf) {
    return isBoxed<ResultLeaf>(leaf) && results[unbox<ResultLeaf>(leaf)->index].isNumber;
  };
  return isSingle && std::ranges::any_of(leavesOf(translation.outputs), isNumber) ? "a result is a Python number"
                                                                                  : nullptr;
}

}  // namespace

bool overlapsAnother(const Signature& signature, size_t written) {
  const at::Tensor& target = *tensorOf(signature.leaves[written]);
  if (target.numel() == 0 || !isPlainMemory(target)) return false;
  const auto [first, end] = spanOf(target);
  for (size_t leaf = 0; leaf < signature.leaves.size(); ++leaf) {
    const at::Tensor* other = tensorOf(signature.leaves[leaf]);
    if (leaf == written || !signature.layouts[leaf] || other->numel() == 0) continue;
    const auto [otherFirst, otherEnd] = spanOf(*other);
    if (std::less()(first, otherEnd) && std::less()(otherFirst, end)) return true;
  }
  return overlapsItself(target);
}

CompiledKernel::CompiledKernel(const Graph& graph, c10::ArrayRef<IValue> arguments, translate::Settings settings)
    : isSingle_(settings.isSingle) {
  const Signature signature(arguments);
  const std::optional<c10::Device> device = signature.device();
  if (!device) throw Refusal("the tensors are on several devices");
  if (!hasLauncher(device->type())) throw Refusal("there are no kernels for tensors on " + device->str());
  settings.differentiates = !settings.diagnoses && signature.needsGradients();
  translation_ = translate::translate(graph, arguments, settings);
  if (!device->is_cpu()) reasonToWait_ = reasonToWaitFor(translation_, isSingle_);
  if (settings.differentiates) backward_ = std::make_shared<BackwardKernels>(graph, translation_, signature, settings);
  routine_.emplace(std::move<translate::Routine&>(translation_), device->type(), settings);
}

std::string CompiledKernel::explanation() const {
  const std::string waits =
      reasonToWait_ != nullptr ? c10::str(reasonToWait_, ", so each call waits for the GPU\n") : "";
  return routine_->explanation() + waits + (backward_ ? backward_->explanation() : "");
}

std::optional<Refusal> CompiledKernel::refusalFor(const Signature& signature) const {
  for (const size_t leaf : typed().writtenLeaves) {
    const at::Tensor& tensor = *tensorOf(signature.leaves[leaf]);
    if (overlapsAnother(signature, leaf)) {
      return Refusal("it writes to an argument that shares memory with itself or another; clone that argument");
    }
    if (tensor.is_inference() && !c10::InferenceMode::is_enabled()) {
      return Refusal("it writes to an inference tensor outside inference mode");
    }
    if (backward_ && tensor.requires_grad() && (tensor.is_view() ? tensor._base() : tensor).is_leaf())
      return Refusal("it may write to a leaf that requires gradients");
  }
  return std::nullopt;
}

std::optional<Refusal> CompiledKernel::reasonToPreferAten(int64_t samples, const Node* node) const {
  if (!routine_->leavesThreadsIdle(samples)) return std::nullopt;
  return Refusal("a kernel gives each sample one thread or one block, and ATen shares tensors this large among all",
                 node);
}

Stack CompiledKernel::run(const Stack& arguments, const Signature& signature, int64_t samples) const {
  if (translation_.mayLeaveAfterWrites) return launchOrUndo(signature, samples);
  if (!backward_) return launch(signature, samples);
  const auto forward = [&](const Stack& saved, at::Tensor& trips) { return launch(Signature(saved), samples, &trips); };
  return BackwardKernels::record(backward_, arguments, samples, forward);
}

Stack CompiledKernel::launchOrUndo(const Signature& signature, int64_t samples) const {
  const auto written = c10::fmap(typed().writtenLeaves, [&](size_t leaf) { return *tensorOf(signature.leaves[leaf]); });
  const auto originals = c10::fmap(written, [](const at::Tensor& tensor) { return tensor.clone(); });
  try {
    return launch(signature, samples);
  } catch (const SampleFailed&) {
    for (size_t i = 0; i < written.size(); ++i) written[i].copy_(originals[i]);
    throw;
  }
}

Stack CompiledKernel::launch(const Signature& signature, int64_t samples, at::Tensor* trips) const {
  if (reasonToWait_ != nullptr) requireNoCapture(*signature.device(), reasonToWait_);
  const Tensors results = routine_->run(signature, samples);
  if (translation_.trips) *trips = results[translation_.trips->index];
  for (const auto& [text, flags] : translation_.warnings) {
    if (holdsTrue(results[flags.index])) c10::warn({c10::UserWarning(), {"", "", 0}, text, /*verbatim=*/true});
  }
  return c10::fmap(translation_.outputs, [&](const IValue& output) {
    return mapLeaves(output, [&](const IValue& leaf) -> IValue {
      const auto* place = unbox<ResultLeaf>(leaf);
      if (place == nullptr) return leaf;
      const at::Tensor& result = results[place->index];
      const bool isNumber = routine_->results()[place->index].isNumber;
      if (backward_ && backward_->isActive(place->index)) {
        const auto flags = translation_.histories.find(place->index);
        // A CUDA graph is replayed on other data, which may take a path that has a history.
        result.requires_grad_(flags == translation_.histories.end() || samples == 0 || isCapturing(result.device()) ||
                              holdsTrue(results[flags->second.index]));
      }
      return !isSingle_ ? box(Batched{result, isNumber}) : isNumber ? IValue(result.item()) : IValue(result);
    });
  });
}

}  // namespace cfopt

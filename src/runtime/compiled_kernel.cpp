#include "runtime/compiled_kernel.h"

#include <sys/mman.h>

#include "runtime/interpreter.h"
#include "runtime/process.h"

namespace cfopt {
namespace {

using translate::Binding;

/// The first byte of a tensor that is not empty, and the byte after its last.
std::pair<const char*, const char*> spanOf(const at::Tensor& tensor) {
  const auto* first = static_cast<const char*>(tensor.const_data_ptr());
  const Layout layout{.sizes = at::DimVector(tensor.sizes()), .strides = at::DimVector(tensor.strides())};
  return {first, first + layout.extent() * tensor.element_size()};
}

/// Faulting a large new result in 4 KiB at a time can take longer than computing it.
void preferHugePages(const at::Tensor& tensor) {
  constexpr uintptr_t kHugePage = 2 << 20;
  if (!tensor.is_cpu() || tensor.nbytes() < 2 * kHugePage) return;
  const auto start = reinterpret_cast<uintptr_t>(tensor.data_ptr());
  const uintptr_t first = (start + kHugePage - 1) / kHugePage * kHugePage;
  madvise(reinterpret_cast<void*>(first), (start + tensor.nbytes() - first) / kHugePage * kHugePage, MADV_HUGEPAGE);
}

at::Tensor allocateResult(const Layout& layout, std::optional<int64_t> samples, c10::Device device) {
  const auto options = at::TensorOptions(layout.dtype).device(device);
  if (!samples) return at::empty_strided(layout.sizes, layout.strides, options);
  at::DimVector sizes{*samples};
  sizes.append(layout.sizes);
  at::Tensor result = at::empty(sizes, options);
  preferHugePages(result);
  return result;
}

at::Tensor tableFor(const Binding& binding, const IValue& leaf) {
  if (binding.source == Binding::Source::Number) return at::scalar_tensor(leaf.toScalar(), leaf.toScalar().type());
  return at::tensor(tensorOf(leaf)->strides().slice(1), at::kLong);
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

CompiledKernel::CompiledKernel(const Graph& graph, c10::ArrayRef<IValue> arguments, const translate::Settings& settings)
    : isSingle_(settings.isSingle) {
  const std::optional<c10::Device> device = Signature(arguments).device();
  if (!device) throw Refusal("the tensors are on several devices");
  if (!hasLauncher(device->type())) throw Refusal("there are no kernels for tensors on " + device->str());
  translation_ = translate::translate(graph, arguments, settings);
  launcher_ = makeLauncher(std::exchange(translation_.kernel, {}), device->type(), settings.fastmath);
}

std::optional<Refusal> CompiledKernel::refusalFor(const Signature& signature) const {
  // The program may have asked for them itself, just before this step.
  const auto isTrainable = [](const std::optional<Layout>& layout) { return layout && layout->requiresGrad; };
  if (at::GradMode::is_enabled() && std::ranges::any_of(signature.layouts, isTrainable)) {
    return Refusal("an operand requires gradients");
  }
  for (const size_t leaf : typed().writtenLeaves) {
    if (overlapsAnother(signature, leaf)) {
      return Refusal("it writes to an argument that shares memory with itself or another; clone that argument");
    }
    if (tensorOf(signature.leaves[leaf])->is_inference() && !c10::InferenceMode::is_enabled()) {
      return Refusal("it writes to an inference tensor outside inference mode");
    }
  }
  return std::nullopt;
}

Stack CompiledKernel::run(const Signature& signature, int64_t samples) const {
  const c10::Device device = *signature.device();
  c10::SmallVector<at::Tensor, 4> results;
  c10::SmallVector<at::Tensor, 2> tables;
  c10::SmallVector<void*, 8> buffers;
  c10::SmallVector<int64_t, 8> sampleStrides;
  for (const Binding& binding : translation_.bindings) {
    int64_t sampleStride = 0;
    if (binding.source == Binding::Source::Result) {
      const Layout& layout = translation_.results[binding.index];
      results.push_back(allocateResult(layout, isSingle_ ? std::nullopt : std::optional(samples), device));
      buffers.push_back(results.back().data_ptr());
      sampleStride = *layout.sampleStride;
    } else if (binding.source == Binding::Source::Argument) {
      const at::Tensor& tensor = *tensorOf(signature.leaves[binding.index]);
      // Asking for a mutable pointer ends copy-on-write sharing.
      const bool isWritten = std::ranges::count(typed().writtenLeaves, binding.index) > 0;
      buffers.push_back(isWritten ? tensor.mutable_data_ptr() : const_cast<void*>(tensor.const_data_ptr()));
      if (signature.layouts[binding.index]->isBatched) sampleStride = tensor.stride(0);
      if (isWritten && !tensor.is_inference()) tensor.unsafeGetTensorImpl()->bump_version();
    } else {
      tables.push_back(tableFor(binding, signature.leaves[binding.index]).to(device));
      buffers.push_back(tables.back().data_ptr());
    }
    sampleStrides.push_back(sampleStride);
  }
  const Launch launch{device, {buffers.data(), buffers.size()}, {sampleStrides.data(), sampleStrides.size()}, samples};
  if (const auto failed = samples > 0 ? launcher_->run(launch) : std::nullopt) throw SampleFailed(*failed);
  for (const auto& [text, flags] : translation_.warnings) {
    if (results[flags.index].any().item<bool>()) c10::warn({c10::UserWarning(), {"", "", 0}, text, /*verbatim=*/true});
  }

  return c10::fmap(translation_.outputs, [&](const IValue& output) {
    return mapLeaves(output, [&](const IValue& leaf) {
      const auto* result = unbox<ResultLeaf>(leaf);
      return result != nullptr ? wrapResult(results[result->index], translation_.results[result->index]) : leaf;
    });
  });
}

IValue CompiledKernel::wrapResult(at::Tensor result, const Layout& layout) const {
  if (!isSingle_) return box(Batched{std::move(result), layout.isNumber});
  return layout.isNumber ? IValue(result.item()) : IValue(std::move(result));
}

}  // namespace cfopt

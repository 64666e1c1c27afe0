#include "runtime/loaded_routine.h"

#include "runtime/interpreter.h"
#include "runtime/result_memory.h"

namespace cfopt {
namespace {

using translate::Binding;

at::Tensor allocateResult(const Layout& layout, std::optional<int64_t> samples, c10::Device device) {
  if (!samples) return at::empty_strided(layout.sizes, layout.strides, at::TensorOptions(layout.dtype).device(device));
  at::DimVector sizes{*samples};
  sizes.append(layout.sizes);
  return emptyResult(sizes, layout.dtype, device);
}

/// Its first bytes are the element.
int64_t bitsOf(const Binding& binding, const IValue& leaf) {
  if (binding.source == Binding::Source::Stride) return tensorOf(leaf)->stride(binding.dim);
  if (!leaf.isTensor()) return leaf.isDouble() ? std::bit_cast<int64_t>(leaf.toDouble()) : leaf.toScalar().toLong();
  int64_t bits = 0;
  std::memcpy(&bits, leaf.toTensor().const_data_ptr(), leaf.toTensor().element_size());
  return bits;
}

}  // namespace

LoadedRoutine::LoadedRoutine(translate::Routine routine, c10::DeviceType device, const translate::Settings& settings)
    : isSingle_(settings.isSingle),
      bindings_(std::move(routine.bindings)),
      results_(std::move(routine.results)),
      launcher_(makeLauncher(routine.kernel, device, settings.fastmath, settings.isSingle)) {}

bool LoadedRoutine::hasSums() const {
  return std::ranges::count(bindings_, Binding::Source::Sum, &Binding::source) > 0;
}

Tensors LoadedRoutine::run(const Signature& signature, int64_t samples) const {
  const c10::Device device = *signature.device();
  const int64_t copies = hasSums() ? std::max<int64_t>(launcher_->copiesOfSums(samples), 1) : 0;
  Tensors results(results_.size()), uploads;
  c10::SmallVector<void*, 8> buffers;
  c10::SmallVector<int64_t, 8> sampleStrides;
  sampleStrides.reserve(bindings_.size());  // A parameter's buffer points to its stride.
  for (const Binding& binding : bindings_) {
    int64_t& sampleStride = sampleStrides.emplace_back(0);
    if (binding.source == Binding::Source::Result) {
      const Layout& layout = results_[binding.index];
      results[binding.index] = allocateResult(layout, isSingle_ ? std::nullopt : std::optional(samples), device);
      buffers.push_back(results[binding.index].data_ptr());
      sampleStride = *layout.sampleStride;
    } else if (binding.source == Binding::Source::Sum) {
      results[binding.index] = allocateResult(results_[binding.index], copies, device).zero_();
      buffers.push_back(results[binding.index].data_ptr());
      if (copies > 1) sampleStride = results_[binding.index].extent();
    } else if (binding.source == Binding::Source::Argument || binding.source == Binding::Source::Written) {
      const at::Tensor& tensor = *tensorOf(signature.leaves[binding.index]);
      // Asking for a mutable pointer ends copy-on-write sharing.
      const bool isWritten = binding.source == Binding::Source::Written;
      buffers.push_back(isWritten ? tensor.mutable_data_ptr() : const_cast<void*>(tensor.const_data_ptr()));
      if (signature.layouts[binding.index]->isBatched) sampleStride = tensor.stride(0);
      if (isWritten && !tensor.is_inference()) tensor.unsafeGetTensorImpl()->bump_version();
    } else if (binding.source == Binding::Source::Upload) {
      const at::Tensor& tensor = *tensorOf(signature.leaves[binding.index]);
      uploads.push_back(tensor.as_strided({signature.layouts[binding.index]->extent()}, {1}).to(device));
      buffers.push_back(uploads.back().data_ptr());
    } else {
      sampleStride = bitsOf(binding, signature.leaves[binding.index]);
      buffers.push_back(&sampleStride);
    }
  }
  const Launch launch{device, {buffers.data(), buffers.size()}, {sampleStrides.data(), sampleStrides.size()}, samples};
  if (const auto failed = samples > 0 ? launcher_->run(launch) : std::nullopt) throw SampleFailed(*failed);
  for (const Binding& binding : bindings_) {
    if (binding.source != Binding::Source::Sum) continue;
    results[binding.index] = copies == 1 ? results[binding.index].squeeze_(0) : results[binding.index].sum(0);
  }
  for (size_t i = 0; !device.is_cpu() && i < results.size(); ++i) {
    if (results_[i].device.is_cpu()) results[i] = results[i].cpu();
  }
  return results;
}

}  // namespace cfopt

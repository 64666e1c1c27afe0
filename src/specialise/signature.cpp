#include "specialise/signature.h"

#include <c10/core/DefaultDtype.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <numeric>

namespace cfopt {
namespace {

/// Strides without gaps, in the order of the given ones.
at::DimVector packedStrides(const Layout& layout) {
  at::DimVector order(layout.sizes.size());
  std::iota(order.rbegin(), order.rend(), 0);
  std::ranges::stable_sort(order, {}, [&](int64_t dim) { return layout.strides[dim]; });
  at::DimVector strides(order.size(), 1);
  int64_t step = 1;
  for (const int64_t dim : order) {
    if (layout.sizes[dim] > 1) strides[dim] = std::exchange(step, step * layout.sizes[dim]);
  }
  return strides;
}

std::optional<Layout> layoutOf(const IValue& leaf) {
  const at::Tensor* tensor = tensorOf(leaf);
  if (tensor == nullptr || !isPlainMemory(*tensor)) return std::nullopt;
  const Batched* batched = unbox<Batched>(leaf);
  const size_t first = batched != nullptr ? 1 : 0;
  Layout layout{.dtype = tensor->scalar_type(),
                .device = tensor->device(),
                .sizes = at::DimVector(tensor->sizes().slice(first)),
                .strides = at::DimVector(tensor->strides().slice(first)),
                .isBatched = batched != nullptr,
                .isNumber = batched != nullptr && batched->isNumber,
                .requiresGrad = tensor->requires_grad()};
  for (size_t dim = 0; dim < layout.sizes.size(); ++dim) {
    if (layout.sizes[dim] <= 1) layout.strides[dim] = 1;
  }
  if (batched == nullptr) return layout;

  const int64_t extent = layout.extent();
  const int64_t step = tensor->size(0) > 1 ? tensor->stride(0) : extent;
  layout.isInterleaved = step < extent && extent > c10::multiply_integers(layout.sizes);
  if (layout.isInterleaved && extent > INT32_MAX) return std::nullopt;
  if (layout.isInterleaved) layout.strides = packedStrides(layout);
  if (!layout.isInterleaved && step == extent) layout.sampleStride = step;
  return layout;
}

void flattenInto(Signature& signature, const IValue& tree) {
  if (!isBranch(tree)) {
    signature.leaves.push_back(tree);
    signature.layouts.push_back(layoutOf(tree));
    return;
  }
  const Stack children = childrenOf(tree);
  signature.form.emplace_back(static_cast<int64_t>(signature.leaves.size()));
  signature.form.emplace_back(tree.isList());
  signature.form.emplace_back(static_cast<int64_t>(children.size()));
  if (tree.isGenericDict()) {
    for (const auto& entry : tree.toGenericDict()) signature.form.push_back(entry.key());
  }
  for (const IValue& child : children) flattenInto(signature, child);
}

}  // namespace

int64_t Layout::extent() const {
  int64_t last = 0;
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    if (sizes[dim] == 0) return 0;
    last += (sizes[dim] - 1) * strides[dim];
  }
  return last + 1;
}

bool Layout::canBeSent() const {
  constexpr int64_t kMostSentElements = 4096;
  return device.is_cpu() && !isBatched && !requiresGrad && extent() <= kMostSentElements;
}

const at::Tensor* tensorOf(const IValue& leaf) {
  if (leaf.isTensor()) return &leaf.toTensor();
  const Batched* batched = unbox<Batched>(leaf);
  return batched != nullptr ? &batched->samples : nullptr;
}

Stack mapTensors(c10::ArrayRef<IValue> trees, c10::function_ref<at::Tensor(const at::Tensor&, size_t)> change) {
  size_t count = 0;
  const auto changeLeaf = [&](const IValue& leaf) -> IValue {
    const size_t number = count++;
    if (leaf.isTensor()) return change(leaf.toTensor(), number);
    const Batched* batched = unbox<Batched>(leaf);
    return batched != nullptr ? box(Batched{change(batched->samples, number), batched->isNumber}) : leaf;
  };
  return c10::fmap(trees, [&](const IValue& tree) { return mapLeaves(tree, changeLeaf); });
}

bool isPlainMemory(const at::Tensor& tensor) {
  using c10::DispatchKey;
  constexpr c10::DispatchKeySet kSpecial{DispatchKey::Python,           DispatchKey::Functionalize,
                                         DispatchKey::FuncTorchBatched, DispatchKey::FuncTorchGradWrapper,
                                         DispatchKey::Negative,         DispatchKey::Conjugate,
                                         DispatchKey::ZeroTensor};
  return tensor.defined() && !tensor.key_set().has_any(kSpecial) && tensor.layout() == at::kStrided &&
         !tensor.is_nested() && !tensor.is_quantized() && tensor.has_storage();
}

bool overlapsItself(const at::Tensor& tensor) {
  if (tensor.is_non_overlapping_and_dense()) return false;
  at::DimVector dims(tensor.dim());
  std::iota(dims.begin(), dims.end(), 0);
  std::ranges::sort(dims, {}, [&](int64_t dim) { return tensor.stride(dim); });
  int64_t reach = 0;
  for (const int64_t dim : dims) {
    if (tensor.size(dim) > 1 && tensor.stride(dim) <= reach) return true;
    reach += (tensor.size(dim) - 1) * tensor.stride(dim);
  }
  return false;
}

at::Tensor copyWithStrides(const at::Tensor& tensor, at::IntArrayRef strides) {
  at::Tensor distinct = tensor;
  for (int64_t dim = 0; dim < tensor.dim(); ++dim) {
    if (strides[dim] == 0 && tensor.size(dim) > 1) distinct = distinct.narrow(dim, 0, 1);
  }
  const at::Tensor copy = at::empty_strided(distinct.sizes(), strides, tensor.options()).copy_(distinct);
  return distinct.is_same(tensor) ? copy : copy.expand(tensor.sizes());
}

c10::Device currentGpu() {
  return c10::impl::VirtualGuardImpl(at::kCUDA).getDevice();
}

Signature::Signature(c10::ArrayRef<IValue> arguments) {
  leaves.reserve(arguments.size());
  layouts.reserve(arguments.size());
  form = {c10::get_default_dtype_as_scalartype(), at::GradMode::is_enabled()};
  for (const IValue& argument : arguments) flattenInto(*this, argument);
  if (std::ranges::any_of(layouts, [](const auto& layout) { return layout && layout->device.is_cuda(); }))
    form.emplace_back(static_cast<int64_t>(currentGpu().index()));
}

std::optional<c10::Device> Signature::device() const {
  std::optional<c10::Device> found;
  for (const std::optional<Layout>& layout : layouts) {
    if (!layout || layout->canBeSent()) continue;
    if (found.value_or(layout->device) != layout->device) return std::nullopt;
    found = layout->device;
  }
  return found.value_or(c10::Device(c10::kCPU));
}

bool Signature::needsUploads() const {
  const auto isLeft = [](const auto& layout) { return layout && layout->device.is_cpu() && !layout->sizes.empty(); };
  return device() != c10::Device(at::kCPU) && std::ranges::any_of(layouts, isLeft);
}

bool Signature::needsGradients() const {
  return at::GradMode::is_enabled() && std::ranges::any_of(leaves, [](const IValue& leaf) {
           return tensorOf(leaf) != nullptr && tensorOf(leaf)->requires_grad();
         });
}

SignaturePattern::SignaturePattern(Signature signature, std::vector<bool> variableNumbers)
    : signature_(std::move(signature)), variableNumbers_(std::move(variableNumbers)) {
  variableNumbers_.resize(signature_.leaves.size());
  for (IValue& leaf : signature_.leaves) {
    isTensor_.push_back(tensorOf(leaf) != nullptr);
    if (isTensor_.back()) leaf = IValue();
  }
}

bool SignaturePattern::matches(const Signature& signature, std::vector<bool>* numbers) const {
  if (signature.layouts != signature_.layouts || !std::ranges::equal(signature.form, signature_.form, isSameLeaf)) {
    return false;
  }
  for (size_t i = 0; i < isTensor_.size(); ++i) {
    const IValue& leaf = signature.leaves[i];
    const IValue& own = signature_.leaves[i];
    if (signature.layouts[i] || (isTensor_[i] && tensorOf(leaf) != nullptr)) continue;
    const bool isVariable = variableNumbers_[i];
    if (!isTensor_[i] && !isVariable && isSameLeaf(own, leaf)) continue;
    const bool isOtherNumber = (own.isInt() && leaf.isInt()) || (own.isDouble() && leaf.isDouble());
    if (!isOtherNumber || (!isVariable && numbers == nullptr)) return false;
    if (numbers != nullptr) (*numbers)[i] = true;
  }
  return true;
}

}  // namespace cfopt

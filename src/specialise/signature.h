// What a graph is specialised on: everything about its arguments but their values and the batch size.
#pragma once

#include "support/tree.h"

namespace cfopt {

/// A leaf that differs from sample to sample. Every other leaf is shared by the batch.
struct Batched {
  at::Tensor samples;     // One to an index of dimension 0.
  bool isNumber = false;  // Each sample is a Python number.
};
inline constexpr auto isBatchedLeaf = isBoxed<Batched>;

/// Where the elements of one sample's tensor lie.
struct Layout {
  at::ScalarType dtype = at::ScalarType::Undefined;
  c10::Device device = c10::kCPU;
  at::DimVector sizes;
  at::DimVector strides;
  bool isBatched = false;
  bool isNumber = false;
  bool requiresGrad = false;
  /// The samples lie among one another, so the true strides may follow the batch size. `strides` has only their order.
  bool isInterleaved = false;
  std::optional<int64_t> sampleStride;  // If the samples lie end to end.

  /// The elements from the first to the last.
  int64_t extent() const;
  /// Whether it is on the CPU, and a kernel on a GPU can be given it on each call.
  bool canBeSent() const;
  bool operator==(const Layout&) const = default;
};

/// The tensor behind a leaf, batched or shared; null if there is none.
const at::Tensor* tensorOf(const IValue& leaf);

/// Replaces the tensor behind each such leaf. `change` also gets the number of the leaf, among all of them.
Stack mapTensors(c10::ArrayRef<IValue> trees, c10::function_ref<at::Tensor(const at::Tensor&, size_t)> change);

/// Whether `tensor` is ordinary strided memory: not sparse, lazily negated, a subclass or the wrapper of a transform.
bool isPlainMemory(const at::Tensor& tensor);

/// Whether several elements may be one place in memory.
bool overlapsItself(const at::Tensor& tensor);

/// A copy whose elements lie at these strides, some of which may be 0. Its history is right only if none is.
at::Tensor copyWithStrides(const at::Tensor& tensor, at::IntArrayRef strides);

/// The one that a plain "cuda" means.
c10::Device currentGpu();

/// A list of arguments, flattened.
struct Signature {
  explicit Signature(c10::ArrayRef<IValue> arguments);

  /// That of the tensors, or nothing if they are on several. One that can be sent goes with any.
  std::optional<c10::Device> device() const;
  /// Whether that is not the CPU, and a tensor with dimensions is on the CPU.
  bool needsUploads() const;
  /// Whether autograd records what is done to some leaf.
  bool needsGradients() const;

  Stack leaves;
  std::vector<std::optional<Layout>> layouts;  // For each leaf that is plain memory.
  Stack form;  // The lengths and keys of the branches, the default dtype, the grad mode and the current GPU.
};

/// A signature without its tensors, in which some numbers may have any value.
class SignaturePattern {
 public:
  SignaturePattern(Signature signature, std::vector<bool> variableNumbers);

  /// With `numbers`, any Python number may differ, and is marked there if so.
  bool matches(const Signature& signature, std::vector<bool>* numbers = nullptr) const;

 private:
  Signature signature_;
  std::vector<bool> isTensor_;
  std::vector<bool> variableNumbers_;
};

}  // namespace cfopt

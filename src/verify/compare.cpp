#include "verify/compare.h"

#include <ATen/ATen.h>

namespace cfopt {
namespace {

using Difference = std::optional<std::string>;

template <class T>
std::string contrast(const std::string& what, const T& a, const T& b) {
  return c10::str(what, " is ", a, " in the first model and ", b, " in the second");
}

at::Tensor plainElements(const at::Tensor& tensor) {
  const at::Tensor dense = tensor.layout() == at::kStrided ? tensor.detach() : tensor.detach().to_dense();
  return (dense.is_quantized() ? dense.dequantize() : dense).cpu().flatten();
}

Difference compareTensors(const std::string& name, const at::Tensor& a, const at::Tensor& b, Tolerance tolerance) {
  if (!a.defined() || !b.defined())
    return a.defined() == b.defined() ? Difference() : name + " is defined in only one model";
  if (a.sizes() != b.sizes()) return contrast("the shape of " + name, a.sizes(), b.sizes());
  if (a.scalar_type() != b.scalar_type()) return contrast("the dtype of " + name, a.scalar_type(), b.scalar_type());
  const at::Tensor first = plainElements(a);
  const at::Tensor second = plainElements(b);
  const bool isExact = !first.is_floating_point() && !first.is_complex();
  const at::Tensor wrong =
      (isExact ? first.ne(second) : ~first.isclose(second, tolerance.relative, tolerance.absolute, true)).nonzero();
  if (wrong.numel() == 0) return std::nullopt;
  const auto flat = wrong[0].item<int64_t>();
  std::vector<int64_t> index(a.dim());
  for (int64_t dim = a.dim(), rest = flat; dim-- > 0; rest /= a.size(dim)) index[dim] = rest % a.size(dim);
  const std::string element = index.empty() ? name : c10::str(name, at::IntArrayRef(index));
  return contrast(element, IValue(first[flat].item()), IValue(second[flat].item())) +
         c10::str(" (", wrong.numel(), " of ", a.numel(), " elements differ)");
}

Difference compareSequences(const std::string& name, at::ArrayRef<IValue> a, at::ArrayRef<IValue> b,
                            Tolerance tolerance) {
  if (a.size() != b.size()) return contrast("the length of " + name, a.size(), b.size());
  for (size_t i = 0; i < a.size(); ++i) {
    if (auto difference = firstDifference(c10::str(name, "[", i, "]"), a[i], b[i], tolerance)) return difference;
  }
  return std::nullopt;
}

Difference compareObjects(const std::string& name, const c10::ivalue::Object& a, const c10::ivalue::Object& b,
                          Tolerance tolerance) {
  for (size_t slot = 0; slot < a.slots().size(); ++slot) {
    const std::string& attribute = a.type()->getAttributeName(slot);
    // Freezing removes attributes, so only those that both models have are state to compare.
    if (!b.type()->hasAttribute(attribute) || a.getSlot(slot).isCapsule()) continue;
    if (auto difference =
            firstDifference(c10::str(name, ".", attribute), a.getSlot(slot), b.getAttr(attribute), tolerance)) {
      return difference;
    }
  }
  return std::nullopt;
}

}  // namespace

Difference firstDifference(const std::string& name, const IValue& a, const IValue& b, Tolerance tolerance) {
  if (a.tagKind() != b.tagKind()) return contrast("the type of " + name, a.type()->repr_str(), b.type()->repr_str());
  if (a.isTensor()) return compareTensors(name, a.toTensor(), b.toTensor(), tolerance);
  if (a.isTuple()) return compareSequences(name, a.toTupleRef().elements(), b.toTupleRef().elements(), tolerance);
  if (a.isList()) return compareSequences(name, a.toListRef(), b.toListRef(), tolerance);
  if (a.isObject()) return compareObjects(name, a.toObjectRef(), b.toObjectRef(), tolerance);
  if (a.isDouble()) {
    return compareTensors(name, at::scalar_tensor(a.toDouble(), at::kDouble),
                          at::scalar_tensor(b.toDouble(), at::kDouble), tolerance);
  }
  if (!a.isGenericDict()) return c10::str(a) == c10::str(b) ? Difference() : contrast(name, a, b);
  const auto other = b.toGenericDict();
  if (a.toGenericDict().size() != other.size())
    return contrast("the length of " + name, a.toGenericDict().size(), other.size());
  for (const auto& entry : a.toGenericDict()) {
    const std::string item = c10::str(name, "[", entry.key(), "]");
    if (!other.contains(entry.key())) return item + " is missing in the second model";
    if (auto difference = firstDifference(item, entry.value(), other.at(entry.key()), tolerance)) return difference;
  }
  return std::nullopt;
}

}  // namespace cfopt

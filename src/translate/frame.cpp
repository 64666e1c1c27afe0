#include "translate/frame.h"

#include <c10/util/strides.h>

#include "operators/forms/call.h"
#include "operators/run.h"

namespace cfopt::translate {

using forms::View;
using Role = kernel::Buffer::Role;

forms::Limits limitsFor(Size size, c10::Device device, bool goesBack) {
  constexpr std::array<forms::Limits, 3> kLimits{{
      {.elements = 64, .work = 1024, .memory = 1 << 16},
      {.work = 16384},
      {.work = 1 << 22},
  }};
  constexpr int64_t kGrowthBackwards = 8, kWarp = 32;
  forms::Limits limits = kLimits.at(static_cast<size_t>(size));
  if (size != Size::Tiny) {  // A large sample gets all the lanes of a thread, or on a GPU all the threads of a block.
    const bool takesAll = device.is_cpu() || size == Size::Utmost;
    limits.elements = takesAll ? 1 << 24 : 1 << 18;
    limits.memory = takesAll ? 1 << 28 : 1 << 22;
  }
  if (!device.is_cpu()) limits.widestInStrips = kWarp - 1;
  if (!goesBack) return limits;
  limits.memory *= kGrowthBackwards;
  limits.values *= kGrowthBackwards;
  limits.accumulators *= 2;  // Such a kernel is mostly too long to interleave vectors, which would hide latency too.
  return limits;
}

c10::Device deviceOf(const Signature& signature, const Settings& settings) {
  return settings.device.value_or(signature.device().value_or(at::kCPU));
}

Frame::Frame(Routine& routine, forms::Code& code, const Signature& signature, const Settings& settings)
    : routine_(routine),
      code_(code),
      signature_(signature),
      isSingle_(settings.isSingle),
      device_(deviceOf(signature, settings)) {}

View Frame::addBuffer(Binding binding, Role role, const Layout& layout, std::string name) {
  routine_.bindings.push_back(binding);
  const auto sampleStride = role == Role::Shared ? std::nullopt : layout.sampleStride;
  kernel::Buffer buffer{role, forms::storageOf(layout.dtype), layout.extent(), sampleStride, std::move(name)};
  buffer.isParameter = binding.source == Binding::Source::Number || binding.source == Binding::Source::Stride;
  return {code_.builder().addBuffer(buffer), layout.dtype, layout.sizes, layout.strides, code_.index(0)};
}

View Frame::addArgument(size_t leaf, std::string name, bool isWritten) {
  const Layout& layout = *signature_.layouts[leaf];
  const Role role = isWritten ? Role::InOut : layout.isBatched ? Role::Input : Role::Shared;
  Binding binding{isWritten ? Binding::Source::Written : Binding::Source::Argument, leaf};
  if (layout.device != *signature_.device()) {
    if (isWritten) throw Refusal("it writes to '" + name + "', which is on the CPU; move that to the GPU");
    binding.source = layout.sizes.empty() ? Binding::Source::Number : Binding::Source::Upload;
  }
  return memories_[leaf] = addBuffer(binding, role, layout, std::move(name));
}

Stack Frame::receive(const TypedGraph& typed, const std::vector<size_t>& written) {
  return c10::fmap(typed.graph->inputs(), [&](const Value* input) {
    const size_t leaf = typed.inputLeaves[input->offset()];
    return receive(input, leaf, std::ranges::count(written, leaf) > 0);
  });
}

IValue Frame::receive(const Value* input, size_t leaf, bool isWritten) {
  std::string name = input->debugNameBase();
  if (!signature_.layouts[leaf]) {
    const Layout layout{.dtype = signature_.leaves[leaf].toScalar().type()};
    return box(addBuffer({Binding::Source::Number, leaf}, Role::Shared, layout, name).load());
  }
  const Layout& layout = *signature_.layouts[leaf];
  if (!forms::isKernelDtype(layout.dtype) || layout.extent() > INT32_MAX) {
    if (!input->hasUses()) return {};
    throw Refusal(layout.extent() > INT32_MAX ? "an operand spans 2^31 elements or more"
                                              : c10::str("kernels do not hold tensors of dtype ", layout.dtype),
                  input->uses()[0].user);
  }
  const at::Tensor standIn = at::empty_strided(layout.sizes, layout.strides, layout.dtype);
  if (!standIn.is_contiguous()) name += c10::str(" (shape ", standIn.sizes(), ", strides ", standIn.strides(), ")");
  addArgument(leaf, name, isWritten);
  View& memory = memories_.at(leaf);
  if (layout.isNumber) return box(memory.load());

  if (layout.isInterleaved) {
    code_.builder().buffer(memory.buffer).size = INT32_MAX;
    for (int64_t dim = 0; dim < memory.rank(); ++dim) {
      const View stride = addBuffer({Binding::Source::Stride, leaf, dim + 1}, Role::Shared, {.dtype = at::kLong},
                                    c10::str(input->debugNameBase(), "_stride", dim));
      memory.variableStrides.push_back(stride.load().to(kernel::Type::I32));
    }
  }
  isWritten || layout.isInterleaved ? code_.copy(code_.adopt(standIn), memory) : code_.bind(standIn, memory.buffer);
  return standIn;
}

View Frame::addResult(Layout layout, bool isSum) {
  if (!isSum) layout.sampleStride = layout.extent();
  const size_t index = routine_.results.size();
  routine_.results.push_back(layout);
  return addBuffer({isSum ? Binding::Source::Sum : Binding::Source::Result, index}, isSum ? Role::Sum : Role::Output,
                   layout, c10::str("result", index));
}

View Frame::addResult(at::IntArrayRef sizes, at::ScalarType dtype, bool isSum) {
  return addResult(
      {.dtype = dtype, .device = device_, .sizes = at::DimVector(sizes), .strides = c10::contiguous_strides(sizes)},
      isSum);
}

size_t Frame::deliver(const IValue& value, const Value* typed) {
  if (!value.isTensor()) {
    const Layout layout{.dtype = forms::placeholderFor(value).toScalar().type(), .device = device_, .isNumber = true};
    addResult(layout, false).store({}, code_.number(value));
    return routine_.results.size() - 1;
  }
  const auto& type = typed->type()->expectRef<c10::TensorType>();
  if (std::cmp_greater(*type.numel(), code_.limits().elements))
    throw Refusal("a result is large enough for ATen", typed->node());
  const at::Tensor model =
      at::empty_like(standInFor(typed), isSingle_ ? at::MemoryFormat::Preserve : at::MemoryFormat::Contiguous);
  const Layout layout{.dtype = model.scalar_type(),
                      .device = *type.device(),
                      .sizes = at::DimVector(model.sizes()),
                      .strides = at::DimVector(model.strides())};
  const View out = addResult(layout, false);
  code_.copy(out, code_.locate(value.toTensor()));
  return routine_.results.size() - 1;
}

}  // namespace cfopt::translate

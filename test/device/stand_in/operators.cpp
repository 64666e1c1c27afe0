// ATen on the stand-in devices.
#include <ATen/EmptyTensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/CPUAllocator.h>
#include <torch/library.h>

#include "device.h"

namespace cfopt::testing::stand_in {
namespace {

using at::Tensor;
using c10::IValue;

constexpr c10::DispatchKeySet kOnHost(c10::DispatchKey::CPU), kOnDevice(c10::DispatchKey::CUDA);

Tensor empty(c10::IntArrayRef sizes, std::optional<at::ScalarType> dtype, std::optional<at::Layout>,
             std::optional<at::Device> device, std::optional<bool>, std::optional<at::MemoryFormat> format) {
  const c10::OptionalDeviceGuard guard(device);
  return at::detail::empty_generic(sizes, &Memory::get(), kOnDevice, c10::dtype_or_default(dtype), format);
}

Tensor emptyStrided(c10::IntArrayRef sizes, c10::IntArrayRef strides, std::optional<at::ScalarType> dtype,
                    std::optional<at::Layout>, std::optional<at::Device> device, std::optional<bool>) {
  const c10::OptionalDeviceGuard guard(device);
  return at::detail::empty_strided_generic(sizes, strides, &Memory::get(), kOnDevice, c10::dtype_or_default(dtype));
}

/// The CPU's has no memory.
Tensor efficientZeros(c10::IntArrayRef sizes, std::optional<at::ScalarType> dtype, std::optional<at::Layout>,
                      std::optional<at::Device> device, std::optional<bool>) {
  return empty(sizes, dtype, {}, device, {}, {}).zero_();
}

char* bytesOf(const c10::Storage& storage) {
  return Memory::get().find(storage.data(), storage.nbytes());
}

/// Makes CPU tensors that share the bytes of device tensors, and share storages as those do.
class HostViews {
 public:
  Tensor of(const Tensor& tensor) {
    if (!tensor.defined() || !tensor.is_cuda()) return tensor;
    const c10::Storage& own = tensor.storage();
    c10::Storage& storage = storages_[own.unsafeGetStorageImpl()];
    if (!storage) storage = {{}, own.nbytes(), c10::DataPtr(bytesOf(own), c10::kCPU), c10::GetCPUAllocator(), true};
    Tensor view = at::detail::make_tensor<c10::TensorImpl>(c10::Storage(storage), kOnHost, tensor.dtype());
    view.unsafeGetTensorImpl()->set_sizes_and_strides(tensor.sizes(), tensor.strides(), tensor.storage_offset());
    view._set_conj(tensor.is_conj());
    view._set_neg(tensor.is_neg());
    return view;
  }

 private:
  std::map<const c10::StorageImpl*, c10::Storage> storages_;
};

/// Gives a device tensor the shape of `host`, and its bytes too unless they are shared already.
Tensor adopt(const Tensor& tensor, const Tensor& host) {
  const c10::Storage& storage = tensor.storage();
  if (const size_t size = host.storage().nbytes(); size > 0 && host.storage().data() != bytesOf(storage)) {
    storage.set_data_ptr_noswap(Memory::get().allocate(size));
    storage.set_nbytes(size);
    std::memcpy(bytesOf(storage), host.storage().data(), size);
  }
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(host.sizes(), host.strides(), host.storage_offset());
  return tensor;
}

Tensor& copy(Tensor& to, const Tensor& from, bool nonBlocking) {
  requireContext();
  const Tensor& host = to.is_cpu() ? to : from;
  if (to.numel() > 0 && host.is_cpu()) transfer(host.storage().data(), !nonBlocking);
  HostViews views;
  views.of(to).copy_(views.of(from));
  return to;
}

/// Changes the tensor in `value`, or each one in its list.
IValue mapTensors(const IValue& value, c10::function_ref<Tensor(const Tensor&)> change) {
  if (value.isTensor()) return value.toTensor().defined() ? change(value.toTensor()) : value;
  if (!value.isList()) return value;
  c10::impl::GenericList list(value.toList().elementType());
  for (const IValue& element : value.toListRef()) list.push_back(mapTensors(element, change));
  return list;
}

bool isWritten(const c10::Argument& argument) {
  return argument.alias_info() != nullptr && argument.alias_info()->isWrite();
}

c10::Device commonDevice(const c10::FunctionSchema& schema, c10::ArrayRef<IValue> arguments) {
  std::optional<c10::Device> common;
  const auto meet = [&](c10::Device device) {
    TORCH_CHECK(common.value_or(device) == device, "Expected all tensors to be on the same device, but here ",
                schema.name(), " found ", *common, " and ", device);
    common = device;
  };
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (arguments[i].isDevice()) meet(resolved(arguments[i].toDevice()));
    mapTensors(arguments[i], [&](const Tensor& tensor) {
      const bool isNumber = tensor.dim() == 0 && arguments[i].isTensor() && !isWritten(schema.arguments()[i]);
      if (tensor.is_cpu() && arguments[i].isOptionalTensorList()) {
        waitFor("a copy of CPU indices");
      } else if (!tensor.is_cpu() || !isNumber) {
        meet(tensor.device());
      }
      return tensor;
    });
  }
  return common.value();
}

/// A GPU does not raise where the CPU finds fault with the data. This mends the data, so that there is some result.
bool mendArguments(const c10::FunctionSchema& schema, torch::jit::Stack& arguments, std::string_view error) {
  const auto says = [&](const char* words) { return error.find(words) != std::string_view::npos; };
  const bool isDivision = says("ZeroDivisionError");
  const bool isIndex = (says("out of bounds") || says("out of range")) && !says("Dimension out of range");
  bool mended = false;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const std::string& name = schema.arguments()[i].name();
    if (!(isDivision && name == "other") && !(isIndex && (name == "index" || name == "indices" || name == "target"))) {
      continue;
    }
    arguments[i] = mapTensors(arguments[i], [&](const Tensor& tensor) {
      mended = true;
      return isDivision ? tensor.masked_fill(tensor.eq(0), 1) : tensor.clone().zero_();
    });
  }
  if (mended && isIndex) poison = "device-side assert triggered (in " + schema.name() + ")";
  return mended;
}

void runOperator(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::FunctionSchema& schema = op.schema();
  const auto& returns = schema.returns();
  const bool isView = !returns.empty() && returns[0].alias_info() != nullptr && !isWritten(returns[0]);
  if (isView || schema.name() == "aten::set_" || schema.name() == "aten::is_set_to") {
    return op.redispatchBoxed(kOnHost, stack);  // These touch no data.
  }
  requireContext();
  const torch::jit::Stack given = torch::jit::pop(*stack, schema.arguments().size());
  const c10::Device device = commonDevice(schema, given);
  const c10::DeviceGuard guard(device);
  const bool sizeIsData = op.hasTag(at::Tag::dynamic_output_shape) && schema.name() != "aten::index";
  if (sizeIsData || op.hasTag(at::Tag::data_dependent_output) || schema.name() == "aten::_unique") {
    waitFor(schema.name());
  }

  HostViews views;
  std::map<const c10::TensorImpl*, std::pair<Tensor, Tensor>> written;  // The device tensor and its view, by view.
  torch::jit::Stack arguments;
  for (size_t i = 0; i < given.size(); ++i) {
    arguments.push_back(mapTensors(given[i], [&](const Tensor& tensor) {
      const Tensor view = views.of(tensor);
      if (isWritten(schema.arguments()[i])) written[view.unsafeGetTensorImpl()] = {tensor, view};
      return view;
    }));
    if (given[i].isDevice()) arguments[i] = c10::Device(c10::kCPU);
    if (given[i].isNone() && schema.arguments()[i].name() == "generator") {
      arguments[i] = generatorOf(device.index());
    }
  }
  torch::jit::Stack results = arguments;
  try {
    op.redispatchBoxed(kOnHost, &results);
  } catch (const c10::Error& error) {
    if (schema.name() == "aten::_assert_async") {
      poison = "device-side assert triggered (in aten::_assert_async)";
      return;
    }
    if (!mendArguments(schema, arguments, error.msg())) throw;
    results = arguments;
    op.redispatchBoxed(kOnHost, &results);
  }
  for (const auto& [key, pair] : written) adopt(pair.first, pair.second);
  for (const IValue& result : results) {
    stack->push_back(mapTensors(result, [&](const Tensor& host) {
      const auto found = written.find(host.unsafeGetTensorImpl());
      if (found != written.end()) return found->second.first;
      return adopt(empty({0}, host.scalar_type(), {}, {}, {}, {}), host);
    }));
  }
}

TORCH_LIBRARY_IMPL(_, CUDA, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<runOperator>());
}

TORCH_LIBRARY_IMPL(aten, CUDA, library) {
  library.impl("empty.memory_format", empty);
  library.impl("empty_strided", emptyStrided);
  library.impl("_efficientzerotensor", efficientZeros);
  library.impl("copy_", copy);
  // PyTorch's generic forms of these would look for GPU kernels.
  for (const char* name : {"convolution", "convolution_backward"}) {
    library.impl(name, torch::CppFunction::makeFromBoxedFunction<runOperator>());
  }
}

}  // namespace
}  // namespace cfopt::testing::stand_in

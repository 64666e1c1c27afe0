#include "archive/absent_devices.h"

#include <c10/core/CPUAllocator.h>
#include <torch/csrc/jit/api/function_impl.h>
#include <torch/csrc/jit/ir/constants.h>
#include <torch/csrc/jit/serialization/import.h>

#include "archive/storage_devices.h"
#include "cfopt/error.h"
#include "support/jit.h"

namespace cfopt {
namespace {

/// The tensors in the module's attributes, and the constants of all the code that was loaded with it.
std::vector<at::Tensor> storedTensors(const torch::jit::Module& module) {
  std::vector<at::Tensor> tensors;
  std::unordered_set<const void*> seen;
  const auto collect = [&](const IValue& value) {
    if (value.isTensor() && value.toTensor().has_storage()) tensors.push_back(value.toTensor());
    return value.isObject() && !seen.insert(value.internalToPointer()).second;  // True stops the descent.
  };
  IValue(module._ivalue()).visit(collect);
  for (torch::jit::Function* function : module._ivalue()->compilation_unit()->get_functions()) {
    if (function == nullptr || !function->isGraphFunction()) continue;  // A replaced method leaves a null.
    for (const Node* node : allNodes(torch::jit::toGraphFunction(*function).graph()->block())) {
      if (node->kind() == prim::Constant) torch::jit::toIValue(node->output()).value_or(IValue()).visit(collect);
    }
  }
  return tensors;
}

/// The pickler takes the device from the tensor and the bytes from its storage, which stays on the CPU.
void relabel(const at::Tensor& tensor, c10::Device device) {
  const c10::Storage& storage = tensor.storage();
  at::DataPtr& memory = storage.unsafeGetStorageImpl()->mutable_data_ptr();
  memory.unsafe_set_device(device);
  tensor.unsafeGetTensorImpl()->set_storage_keep_dtype(storage);
  memory.unsafe_set_device(at::kCPU);
}

}  // namespace

bool isPresent(c10::Device device) {
  if (device.is_cpu() || device.is_meta()) return true;
  return device.is_cuda() && at::hasCUDA() && device.index() < at::detail::getCUDAHooks().deviceCount();
}

at::DataPtr displace(at::DataPtr bytes, size_t size, c10::Device device, bool isAttribute,
                     std::vector<DisplacedStorage>& displaced) {
  // Shared with the archive, so that the address stays this storage's own. An empty one needs an address too.
  const auto memory = std::make_shared<at::DataPtr>(size > 0 ? std::move(bytes) : c10::GetCPUAllocator()->allocate(1));
  displaced.push_back({memory, device, isAttribute});
  return c10::InefficientStdFunctionContext::makeDataPtr(memory->get(), [keptAlive = memory](void*) {}, at::kCPU);
}

std::optional<Archive> readWithoutDevices(ZipReader& zip) {
  std::map<std::string, c10::Device> devices;  // By record.
  for (const std::string pickle : {"data", "constants"}) {
    for (const auto& [key, name] : storageDevices(recordText(zip, pickle + ".pkl"))) {
      if (name != "cpu") devices.emplace(c10::str(pickle, "/", key), name);
    }
  }
  if (std::ranges::all_of(devices | std::views::values, isPresent)) return std::nullopt;

  std::vector<DisplacedStorage> displaced;
  const torch::jit::Module module = readModule(zip, torch::jit::ObjLoaderFunc, [&](const std::string& record) {
    auto [bytes, size] = zip.getRecord(record);
    if (!devices.contains(record)) return std::move(bytes);
    return displace(std::move(bytes), size, devices.at(record), record.starts_with("data/"), displaced);
  });
  return Archive{module, {}, std::move(displaced)};
}

OriginalDevices::OriginalDevices(const Archive& archive) {
  if (archive.displaced.empty()) return;
  std::unordered_map<const void*, std::vector<at::Tensor>> tensorsAt;
  for (const at::Tensor& tensor : storedTensors(archive.module)) tensorsAt[tensor.storage().data()].push_back(tensor);
  for (const DisplacedStorage& storage : archive.displaced) {
    if (!storage.isAttribute || tensorsAt.contains(storage.memory->get())) continue;
    throw Error("the model's __setstate__ recomputes a weight that was saved from " + storage.device.str() +
                ", so its device cannot be kept without one; save the model from the CPU, or use cfopt.lower there");
  }
  for (const DisplacedStorage& storage : archive.displaced) {
    for (const at::Tensor& tensor : tensorsAt[storage.memory->get()]) {
      relabel(relabelled_.emplace_back(tensor), storage.device);
    }
  }
}

OriginalDevices::~OriginalDevices() {
  for (const at::Tensor& tensor : relabelled_) relabel(tensor, at::kCPU);
}

}  // namespace cfopt

#include "translate/devices.h"

#include <torch/csrc/jit/ir/constants.h>

namespace cfopt::translate {
namespace {

c10::Device placeOf(const Value* tensor) {
  return *tensor->type()->expectRef<c10::TensorType>().device();
}

bool isOnGpu(const Value* value) {
  if (value->node()->kind() == prim::ListConstruct) return std::ranges::any_of(value->node()->inputs(), isOnGpu);
  return isTensor(value) && !placeOf(value).is_cpu();
}

/// Whether `value` comes from a tensor among the arguments, or from an operator that names a GPU.
bool owesToGpu(const Value* value, std::unordered_set<const Value*>& seen) {
  if (const auto constant = torch::jit::toIValue(value)) return constant->isDevice() && !constant->toDevice().is_cpu();
  const bool holdsTensors = isTensor(value) || value->type()->kind() == c10::TypeKind::ListType;
  if (!holdsTensors || !seen.insert(value).second) return false;
  const Node* node = value->node();
  if (node == node->owningGraph()->block()->param_node()) return true;
  const auto isDevice = [](const Value* input) { return input->type()->kind() == c10::TypeKind::DeviceObjType; };
  const auto owes = [&](const Value* source) { return owesToGpu(source, seen); };
  const auto inputs = node->inputs();
  if (const auto* named = std::ranges::find_if(inputs, isDevice); named != inputs.end()) return owes(*named);
  const std::vector<Value*> choices = choicesOf(value);
  return choices.empty() ? std::ranges::any_of(inputs, owes) : std::ranges::any_of(choices, owes);
}

}  // namespace

void requireOneDevice(const TypedGraph& typed, c10::Device device) {
  std::unordered_set<const Value*> fromArguments;  // On the CPU. Lists are among them.
  const auto note = [&](c10::ArrayRef<const Value*> values) {
    for (const Value* value : values) {
      const auto type = value->type()->cast<c10::TensorType>();
      if (type ? placeOf(value).is_cpu() && type->dim() > 0 : isTensorList(value)) fromArguments.insert(value);
    }
  };
  if (!device.is_cpu()) note(std::as_const(*typed.graph).inputs());
  for (Node* node : allNodes(typed.graph->block())) {
    for (const Value* output : node->outputs()) {
      if (!isTensor(output) || !isOnGpu(output) || placeOf(output) == device) continue;
      throw Refusal("its result is on " + placeOf(output).str() + ", and the arguments are not; pass device=x.device",
                    node);
    }
    const auto isFromArgument = [&](const Value* value) { return fromArguments.contains(value); };
    if (fromArguments.empty() || std::ranges::none_of(capturedBy(node), isFromArgument)) continue;
    note(std::as_const(*node).outputs());
    for (const Block* block : node->blocks()) note(block->inputs());
    const auto isStray = [&](const Value* value) { return isTensor(value) && isFromArgument(value); };
    if (!isControlFlow(node) && node->kind() != aten::copy && std::ranges::any_of(node->inputs(), isStray) &&
        std::ranges::any_of(node->inputs(), isOnGpu)) {
      throw Refusal("its operands are on several devices", node);
    }
  }
}

void leaveUnmixedResultsOnCpu(TypedGraph& typed) {
  for (Value* output : typed.graph->outputs()) {
    std::unordered_set<const Value*> seen;
    if (isTensor(output) && !owesToGpu(output, seen))
      output->setType(output->type()->expect<c10::TensorType>()->withDevice(c10::Device(at::kCPU)));
  }
}

}  // namespace cfopt::translate

#include "translate/devices.h"

namespace cfopt::translate {
namespace {

c10::Device placeOf(const Value* tensor) {
  return *tensor->type()->expectRef<c10::TensorType>().device();
}

bool isOnGpu(const Value* value) {
  return isTensor(value) && !placeOf(value).is_cpu();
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
      if (!isOnGpu(output) || placeOf(output) == device) continue;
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

}  // namespace cfopt::translate

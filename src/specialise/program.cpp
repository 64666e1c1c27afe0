#include "specialise/program.h"

#include <torch/csrc/jit/api/function_impl.h>

#include "analysis/effects.h"
#include "cfopt/error.h"
#include "passes/pipeline.h"
#include "specialise/signature.h"
#include "support/devices.h"
#include "support/errors.h"

namespace cfopt {
namespace {

c10::FunctionSchema withoutSelf(const c10::FunctionSchema& schema) {
  return schema.cloneWithArguments({schema.arguments().begin() + 1, schema.arguments().end()});
}

bool isObject(const Value* value) {
  return value->type()->kind() == c10::TypeKind::ClassType || value->type()->kind() == c10::TypeKind::InterfaceType;
}

}  // namespace

Program::Program(torch::jit::Function& function, std::optional<torch::jit::Module> module, GraphPtr body)
    : module_(std::move(module)), schema_(module_ ? withoutSelf(function.getSchema()) : function.getSchema()) {
  if (!function.isGraphFunction()) throw Error("'" + function.name() + "' is not TorchScript; script it first");
  graph_ = body ? std::move(body) : normalisedGraph(function);
  original_ = torch::jit::toGraphFunction(function).graph();
  if (std::any_of(original_->nodes().begin(), original_->nodes().end(), keepsOriginal))
    original_ = originalGraph(function);
  if (module_) liftAttributes();
  liftTensorConstants();
}

Program Program::replacedBy(GraphPtr graph) const {
  Program program = *this;
  program.original_ = program.graph_ = std::move(graph);
  return program;
}

void Program::liftAttributes() {
  const std::vector<Node*> nodes = allNodes(graph_->block());
  std::set<std::string> rebound;
  bool hasUnknownCalls = false;
  for (const Node* node : nodes) {
    if (node->kind() == prim::SetAttr) rebound.insert(node->s(attr::name));
    hasUnknownCalls |= effectOf(node) == Effect::Unknown && std::ranges::any_of(node->inputs(), isObject);
  }

  Value* self = graph_->addInput()->copyMetadata(graph_->inputs()[0]);
  graph_->inputs()[0]->replaceAllUsesWith(self);
  graph_->eraseInput(0);
  std::unordered_map<const Value*, int> attributeOf{{self, kSelf}};
  std::map<std::pair<int, size_t>, Value*> inputs;
  for (Node* node : nodes) {
    if (node->kind() != prim::GetAttr || hasUnknownCalls || rebound.contains(node->s(attr::name))) continue;
    const auto owner = attributeOf.find(node->input());
    const auto type = node->input()->type()->cast<c10::ClassType>();
    if (owner == attributeOf.end() || !type) continue;
    const Attribute attribute{owner->second, type->getAttributeSlot(node->s(attr::name))};
    Value*& input = inputs[{attribute.owner, attribute.slot}];
    if (input == nullptr) {
      input = graph_->addInput()->setType(node->output()->type());
      input->setDebugName("self_" + node->s(attr::name));
      attributeOf[input] = static_cast<int>(attributes_.size());
      attributes_.push_back(attribute);
    }
    node->output()->replaceAllUsesWith(input);
    node->destroy();
  }

  for (size_t position = schema_.arguments().size(); position < graph_->inputs().size();) {
    const Value* input = graph_->inputs()[position];
    if (!input->hasUses()) {
      graph_->eraseInput(position);
      continue;
    }
    stateInputs_.push_back(attributeOf.at(input));
    ++position;
  }
}

void Program::liftTensorConstants() {
  for (Node* node : allNodes(graph_->block())) {
    const auto constant = node->kind() == prim::Constant ? torch::jit::toIValue(node->output()) : std::nullopt;
    if (!constant || !anyLeaf(*constant, [](const IValue& leaf) { return leaf.isTensor(); })) continue;
    constants_.push_back(*constant);
    node->output()->replaceAllUsesWith(
        graph_->addInput("constant")->setType(c10::unshapedType(node->output()->type())));
    node->destroy();
  }
}

void Program::completeArguments(Stack& arguments, const torch::jit::Kwargs& keywords) const {
  try {
    schema_.checkAndNormalizeInputs(arguments, keywords);
  } catch (const c10::Error& error) {
    throw Error(messageOf(error));
  }
}

Stack Program::withSelf(c10::ArrayRef<IValue> arguments) const {
  if (original_ == graph_) return arguments.vec();
  Stack stack = arguments.slice(0, schema_.arguments().size()).vec();
  if (module_) stack.insert(stack.begin(), module_->_ivalue());
  return stack;
}

void Program::appendState(Stack& arguments) const {
  if (!stateInputs_.empty()) {
    const IValue self = module_->_ivalue();
    Stack values;
    values.reserve(attributes_.size());
    const auto valueOf = [&](int attribute) -> const IValue& { return attribute == kSelf ? self : values[attribute]; };
    for (const Attribute& attribute : attributes_)
      values.push_back(valueOf(attribute.owner).toObjectRef().getSlot(attribute.slot));
    for (const int attribute : stateInputs_) arguments.push_back(valueOf(attribute));
  }
  arguments.insert(arguments.end(), constants_.begin(), constants_.end());
}

std::optional<Stack> Program::withConstantsOnGpu(const Stack& inputs) const {
  const size_t first = schema_.arguments().size() + stateInputs_.size();
  const c10::Device device = Signature(c10::ArrayRef(inputs).slice(0, first)).device().value_or(at::kCPU);
  if (constants_.empty() || device.is_cpu()) return std::nullopt;
  const std::lock_guard lock(moved_->mutex);
  Stack& constants = moved_->byDevice[device];
  if (constants.empty()) {
    const c10::InferenceMode mayBeSavedLater(false);
    constants = c10::fmap(constants_, [&](const IValue& constant) { return movedTo(device, constant); });
  }
  Stack moved = inputs;
  std::ranges::copy(constants, moved.begin() + static_cast<ptrdiff_t>(first));
  return moved;
}

std::vector<Value*> Program::readInputs(const Emitter& emit) const {
  const auto given = emit.graph().inputs();
  std::vector<Value*> inputs = given.slice(module_ ? 1 : 0).vec();
  std::vector<Value*> values;
  const auto valueOf = [&](int attribute) { return attribute == kSelf ? given[0] : values[attribute]; };
  for (const auto& [owner, slot] : attributes_) {
    const std::string& name = valueOf(owner)->type()->expectRef<c10::ClassType>().getAttributeName(slot);
    values.push_back(emit.insert(emit.graph().createGetAttr(valueOf(owner), name))->output());
  }
  for (const int attribute : stateInputs_) inputs.push_back(valueOf(attribute));
  for (const IValue& constant : constants_) inputs.push_back(emit.constant(constant));
  return inputs;
}

GraphPtr withoutGradModes(Graph& graph) {
  GraphPtr copy = graph.copy();
  const std::vector<Node*> nodes = allNodes(copy->block());
  const auto seesGradMode = [](const Node* node) {
    const std::string_view name = node->kind().toUnqualString();
    return effectOf(node) == Effect::Unknown || name.find("grad") != std::string_view::npos;
  };
  if (std::ranges::any_of(nodes, seesGradMode)) return copy;
  for (Node* node : nodes | std::views::reverse) {
    if (handlesNoGradContext(node) && !node->hasUses()) node->destroy();
  }
  return copy;
}

}  // namespace cfopt

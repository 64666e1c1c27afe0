#include "runtime/counted_draws.h"

#include <torch/csrc/jit/ir/constants.h>

#include "analysis/effects.h"
#include "operators/operators.h"
#include "passes/support/emitter.h"
#include "runtime/result_memory.h"

namespace cfopt {
namespace {

constexpr int64_t kBlocksForElement = 2;

bool isDraw(const Node* node) {
  return operatorOf(node).draw != nullptr && effectOf(node) == Effect::Random;
}

bool isNoneOr(const Value* option, const IValue& usual) {
  return option == nullptr || option->mustBeNone() || torch::jit::toIValue(option) == usual;
}

/// The operands that the functions of its row take, if it has no others that matter.
std::optional<std::vector<Value*>> operandsOf(Node* node) {
  if (argumentNamed(node, "out") != nullptr || !isNoneOr(argumentNamed(node, "layout"), at::kStrided) ||
      !isNoneOr(argumentNamed(node, "pin_memory"), false))
    return std::nullopt;
  std::vector<Value*> operands;
  for (const auto* input = node->inputs().begin(); const c10::Argument& formal : node->schema().arguments()) {
    Value* operand = *input++;
    if (formal.name() != "generator" && formal.name() != "layout" && formal.name() != "pin_memory")
      operands.push_back(operand);
  }
  return operands;
}

torch::jit::Function* functionFor(const Node* node, const std::vector<Value*>& operands) {
  const auto fits = [](const Value* operand, const c10::Argument& as) {
    return operand->type()->isSubtypeOf(*as.type());
  };
  for (torch::jit::Function* function : operatorOf(node).drawFunctions()) {
    if (std::ranges::equal(operands, function->getSchema().arguments() | std::views::drop(1), fits)) return function;
  }
  return nullptr;
}

}  // namespace

CountedDraws::CountedDraws(Graph& source) : graph_(source.copy()), sample_(graph_->addInput("sample")) {
  const std::vector<Node*> nodes = allNodes(graph_->block());
  const auto first = std::ranges::find_if(nodes, isDraw);
  if (first == nodes.end()) return;
  const Emitter emit = Emitter::atStart(graph_->block(), *first);
  rewrite(graph_->block(), emit.op(aten::zeros_like, {sample_}, {{"dtype", at::kLong}}));
}

Value* CountedDraws::rewrite(Block* block, Value* position) {
  for (Node* node : std::vector(block->nodes().begin(), block->nodes().end())) {
    if (isDraw(node)) {
      position = rewriteDraw(node, position);
    } else if (isControlFlow(node)) {
      position = rewriteControlFlow(node, position);
    }
  }
  return position;
}

Value* CountedDraws::rewriteControlFlow(Node* node, Value* position) {
  const auto draws = [](Block* block) { return std::ranges::any_of(allNodes(block), isDraw); };
  if (std::ranges::none_of(node->blocks(), draws)) return position;
  if (node->kind() == prim::If) {
    Value* afterTrue = rewrite(node->blocks()[0], position);
    return addResult(node, afterTrue, rewrite(node->blocks()[1], position), position->type());
  }
  const size_t slot = addCarry(node, position, position->type());
  setNext(node, slot, rewrite(node->blocks()[0], carryOf(node, slot).parameter));
  return node->output(slot);
}

Value* CountedDraws::rewriteDraw(Node* node, Value* position) {
  std::optional<std::vector<Value*>> operands = operandsOf(node);
  torch::jit::Function* function = operands ? functionFor(node, *operands) : nullptr;
  Value* key = function != nullptr ? keyFor(argumentNamed(node, "generator")) : nullptr;
  if (key == nullptr) return position;

  const Emitter emit = Emitter::before(node);
  operands->insert(operands->begin(), emit.list(c10::TensorType::get(), {key, sample_, position}));
  const std::vector<Value*> made = emit.unpack(emit.inlined(*function, *operands));
  Value *result = made[0], *isValid = made[1];
  // The operator itself words the error.
  const Emitter invalid = Emitter::atEnd(emit.branch(isValid)->blocks()[1], node);
  invalid.clone(node, {});
  invalid.raise("the arguments of a random operator are out of its range", "builtins.RuntimeError");

  if (!writtenBy(node).empty()) result = emit.op(aten::copy_, {node->input(0), result});
  node->output()->replaceAllUsesWith(result);
  Value* next = emit.op(aten::add, {position, emit.op(aten::mul, {emit.op(aten::numel, {result}), kBlocksForElement})});
  node->destroy();
  return next;
}

Value* CountedDraws::keyFor(Value* generator) {
  if (generator != nullptr && generator->mustBeNone()) generator = nullptr;
  if (generator != nullptr && !isConstant(generator) && generator->node() != graph_->param_node()) return nullptr;
  const size_t index = std::ranges::find(generators_, generator) - generators_.begin();
  if (index == generators_.size()) {
    generators_.push_back(generator);
    graph_->addInput("key");
  }
  return graph_->inputs()[sample_->offset() + 1 + index];
}

Stack CountedDraws::withStreams(Stack arguments, int64_t samples, c10::Device device) const {
  at::Tensor numbers = emptyResult({samples}, at::kInt, device);
  arguments.push_back(box(Batched{at::arange_out(numbers, samples)}));
  for (size_t i = 0; i < generators_.size(); ++i) arguments.emplace_back(emptyResult({2}, at::kInt, device));
  return arguments;
}

void CountedDraws::drawKeys(const Stack& inputs, const TypedGraph& typed) const {
  const auto typedInputs = typed.graph->inputs();
  for (size_t left = generators_.size(); const Value* source : generators_) {
    const at::Tensor& key = inputs[inputs.size() - left].toTensor();
    if (!typedInputs[typedInputs.size() - left--]->hasUses()) continue;
    const IValue given = source == nullptr    ? IValue()
                         : isConstant(source) ? *torch::jit::toIValue(source)
                                              : inputs[source->offset()];
    const auto generator = given.toOptional<at::Generator>();
    const auto options = key.options().device(generator ? generator->device() : key.device());
    key.copy_(at::randint(INT32_MIN, int64_t{INT32_MAX} + 1, key.sizes(), generator, options));
  }
}

}  // namespace cfopt

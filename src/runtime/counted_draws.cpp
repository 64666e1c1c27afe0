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

/// One whose name ends like an in-place operator's makes the write itself.
bool writesItself(const torch::jit::Function& function) {
  return function.name().ends_with('_');
}

/// Null if the node is no draw that its row can write.
torch::jit::Function* functionFor(Node* node) {
  const auto operands = isDraw(node) ? operandsOf(node) : std::nullopt;
  if (!operands) return nullptr;
  const auto fits = [](const Value* operand, const c10::Argument& as) {
    return operand->type()->isSubtypeOf(*as.type());
  };
  for (torch::jit::Function* function : operatorOf(node).drawFunctions()) {
    if (writesItself(*function) && writtenBy(node).empty()) continue;
    if (std::ranges::equal(*operands, function->getSchema().arguments() | std::views::drop(1), fits)) return function;
  }
  return nullptr;
}

/// Rewrites the draws from one generator. Each method takes how far the sample has drawn, and gives how far it then
/// has.
struct Stream {
  Value* rewrite(Block* block, Value* position) {
    for (Node* node : std::vector(block->nodes().begin(), block->nodes().end())) {
      if (draws.erase(node) > 0) {
        position = rewriteDraw(node, position);
      } else if (std::ranges::any_of(draws, [&](const Node* draw) { return isWithin(draw, node); })) {
        position = rewriteControlFlow(node, position);
      }
    }
    return position;
  }

  Value* rewriteControlFlow(Node* node, Value* position) {
    if (node->kind() == prim::If) {
      Value* afterTrue = rewrite(node->blocks()[0], position);
      return addResult(node, afterTrue, rewrite(node->blocks()[1], position), position->type());
    }
    const size_t slot = addCarry(node, position, position->type());
    setNext(node, slot, rewrite(node->blocks()[0], carryOf(node, slot).parameter));
    return node->output(slot);
  }

  Value* rewriteDraw(Node* node, Value* position) const {
    torch::jit::Function& function = *functionFor(node);
    const Emitter emit = Emitter::before(node);
    std::vector<Value*> operands = *operandsOf(node);
    operands.insert(operands.begin(), emit.list(c10::TensorType::get(), {key, sample, position}));
    std::vector<Value*> results = emit.unpack(emit.inlined(function, operands));
    Value *&result = results.front(), *isValid = results.back();
    // The operator itself words the error.
    const Emitter invalid = Emitter::atEnd(emit.branch(isValid)->blocks()[1], node);
    invalid.clone(node, {});
    invalid.raise("the arguments of a random operator are out of its range", "builtins.RuntimeError");

    if (!writtenBy(node).empty())
      result = writesItself(function) ? node->input(0) : emit.op(aten::copy_, {node->input(0), result});
    for (Value* output : node->outputs()) output->replaceAllUsesWith(results[output->offset()]);
    Value* blocks = emit.op(aten::mul, {emit.op(aten::numel, {result}), kBlocksForElement});
    Value* next = emit.op(aten::add, {position, blocks});
    node->destroy();
    return next;
  }

  Value* key;
  Value* sample;
  std::unordered_set<const Node*> draws;  // Those that are left.
};

}  // namespace

CountedDraws::CountedDraws(Graph& source) : graph_(source.copy()) {
  Value* sample = graph_->addInput("sample");
  std::vector<Stream> streams;
  for (Node* node : allNodes(graph_->block())) {
    if (functionFor(node) == nullptr) continue;
    Value* generator = argumentNamed(node, "generator");
    if (generator != nullptr && generator->mustBeNone()) generator = nullptr;
    if (generator != nullptr && !isConstant(generator) && generator->node() != graph_->param_node()) continue;
    const size_t index = std::ranges::find(generators_, generator) - generators_.begin();
    if (index == streams.size()) {
      generators_.push_back(generator);
      streams.push_back({graph_->addInput("key"), sample, {}});
    }
    streams[index].draws.insert(node);
  }
  for (Stream& stream : streams) {
    const Emitter emit = Emitter::atStart(graph_->block(), *std::ranges::min_element(stream.draws, &Node::isBefore));
    stream.rewrite(graph_->block(), emit.op(aten::zeros_like, {sample}, {{"dtype", at::kLong}}));
  }
}

Stack CountedDraws::withStreams(Stack arguments, int64_t samples, c10::Device device) const {
  at::Tensor numbers = emptyResult({samples}, at::kInt, device);
  arguments.push_back(box(Batched{at::arange_out(numbers, samples)}));
  for (size_t i = 0; i < generators_.size(); ++i) arguments.emplace_back(at::zeros({2}, numbers.options()));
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

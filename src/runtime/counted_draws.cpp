#include "runtime/counted_draws.h"

#include <torch/csrc/jit/ir/constants.h>

#include "analysis/calls.h"
#include "analysis/effects.h"
#include "operators/operators.h"
#include "passes/support/emitter.h"

namespace cfopt {
namespace {

const Symbol kNextWords = Symbol::fromQualString("cf::next_words");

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
    if (std::ranges::equal(*operands, function->getSchema().arguments(), fits)) return function;
  }
  return nullptr;
}

bool takesWords(Node* node) {
  const torch::jit::GraphFunction* callee = calleeOf(node);
  return callee != nullptr ? std::ranges::any_of(allNodes(callee->graph()->block()), takesWords)
                           : node->kind() == kNextWords;
}

/// Inlines `function` before `node`, and so on down to the nodes that take words, which it notes.
Value* inlineTakers(torch::jit::Function& function, at::ArrayRef<Value*> operands, Node* node,
                    std::vector<Node*>& takers) {
  Node* previous = node->prev();
  Value* result = Emitter::before(node).inlined(function, operands);
  std::vector<Node*> added;
  for (Node* outer = previous->next(); outer != node; outer = outer->next()) {
    added.push_back(outer);
    std::ranges::copy(innerNodes(outer), std::back_inserter(added));
  }
  for (Node* each : added) {
    if (each->kind() == kNextWords) takers.push_back(each);
    if (each->kind() != prim::CallFunction || !takesWords(each)) continue;
    Value* inner = inlineTakers(*calleeOf(each), each->inputs().slice(1), each, takers);
    if (result == each->output()) result = inner;
    each->output()->replaceAllUsesWith(inner);
    Node* name = each->input(0)->node();
    each->destroy();
    if (!name->hasUses()) name->destroy();
  }
  return result;
}

/// Replaces a draw by its function. Gives the nodes there that take words.
std::vector<Node*> expandDraw(Node* node) {
  torch::jit::Function& function = *functionFor(node);
  const Emitter emit = Emitter::before(node);
  std::vector<Node*> takers;
  std::vector<Value*> results = emit.unpack(inlineTakers(function, *operandsOf(node), node, takers));
  Value *&result = results.front(), *isValid = results.back();
  // The operator itself words the error.
  const Emitter invalid = Emitter::atEnd(emit.branch(isValid)->blocks()[1], node);
  invalid.clone(node, {});
  invalid.raise("the arguments of a random operator are out of its range", "builtins.RuntimeError");
  if (!writtenBy(node).empty())
    result = writesItself(function) ? node->input(0) : emit.op(aten::copy_, {node->input(0), result});
  for (Value* output : node->outputs()) output->replaceAllUsesWith(results[output->offset()]);
  node->destroy();
  return takers;
}

/// Gives the draws from one generator their words.
struct Stream {
  /// How far the sample has drawn: so many blocks, and then so many words. The words depend on sizes alone, so a kernel
  /// computes a block once where two draws share it.
  struct Place {
    Value* blocks;
    Value* words;

    Value* nextWholeBlock(const Emitter& emit) const {
      return emit.op(aten::add, {blocks, emit.op(aten::floordiv, {emit.op(aten::add, {words, 1}), 2})});
    }
  };

  Place rewrite(Block* block, Place place) {
    for (Node* node : std::vector(block->nodes().begin(), block->nodes().end())) {
      const Emitter emit = Emitter::before(node);
      if (takers.erase(node) > 0) {
        const std::array operands{key, sample, place.blocks, place.words, node->input()};
        node->output()->replaceAllUsesWith(emit.inlined(*findOperatorScript("counted_words"), operands));
        place.words = emit.op(aten::add, {place.words, node->input()});
        node->destroy();
      } else if (std::ranges::any_of(takers, [&](const Node* taker) { return isWithin(taker, node); })) {
        place = {rewriteControlFlow(node, place), emit.constant(0)};
      }
    }
    return place;
  }

  Value* rewriteControlFlow(Node* node, const Place& place) {
    const TypePtr type = place.blocks->type();
    const auto after = [&](size_t block, const Place& start) {
      return rewrite(node->blocks()[block], start).nextWholeBlock(Emitter::atEnd(node->blocks()[block], node));
    };
    if (node->kind() == prim::If) {
      Value* afterTrue = after(0, place);
      return addResult(node, afterTrue, after(1, place), type);
    }
    const Emitter emit = Emitter::before(node);
    const size_t slot = addCarry(node, place.nextWholeBlock(emit), type);
    setNext(node, slot, after(0, {carryOf(node, slot).parameter, emit.constant(0)}));
    return node->output(slot);
  }

  Value* key;
  Value* sample;
  std::unordered_set<const Node*> takers;  // Those that are left.
};

}  // namespace

CountedDraws::CountedDraws(Graph& source) : graph_(source.copy()) {
  Value* sample = graph_->addInput("sample");
  std::vector<Stream> streams;
  std::vector<Node*> draws = allNodes(graph_->block());
  std::erase_if(draws, [](Node* node) { return functionFor(node) == nullptr; });
  for (Node* node : draws) {
    Value* generator = argumentNamed(node, "generator");
    if (generator != nullptr && generator->mustBeNone()) generator = nullptr;
    if (generator != nullptr && !isConstant(generator) && generator->node() != graph_->param_node()) continue;
    const size_t index = std::ranges::find(generators_, generator) - generators_.begin();
    if (index == streams.size()) {
      generators_.push_back(generator);
      streams.push_back({graph_->addInput("key"), sample, {}});
    }
    for (const Node* taker : expandDraw(node)) streams[index].takers.insert(taker);
  }
  for (Stream& stream : streams) {
    const Emitter emit = Emitter::atStart(graph_->block(), *std::ranges::min_element(stream.takers, &Node::isBefore));
    stream.rewrite(graph_->block(), {emit.op(aten::zeros_like, {sample}, {{"dtype", at::kLong}}), emit.constant(0)});
  }
}

at::Tensor CountedDraws::sampleNumbers(int64_t samples, c10::Device device) const {
  // On a GPU they cost little, and a tensor that is kept would belong to the stream or the CUDA graph of its call.
  if (!device.is_cpu()) return at::arange(samples, at::TensorOptions(at::kInt).device(device));
  const std::lock_guard lock(mutex_);
  if (!numbers_.defined() || numbers_.numel() < samples) {
    const c10::InferenceMode mayBeSavedLater(false);
    numbers_ = at::arange(samples, at::kInt);
  }
  return numbers_.narrow(0, 0, samples);
}

Stack CountedDraws::withStreams(Stack arguments, int64_t samples, c10::Device device) const {
  const at::Tensor numbers = sampleNumbers(samples, device);
  arguments.push_back(box(Batched{numbers}));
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

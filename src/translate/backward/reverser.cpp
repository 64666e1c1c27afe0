#include "translate/backward/reverser.h"

#include "operators/forms/pullback.h"
#include "operators/operators.h"
#include "operators/run.h"
#include "support/symbols.h"

namespace cfopt::translate {

void Reverser::reverse(const Nodes& nodes, c10::function_ref<void()> seed, const Tape* tape) {
  std::map<const Node*, Tape> tapes;
  const bool overwrote = std::exchange(code_.overwrites, false);
  for (const Node* node : nodes) {
    if (node->kind() == prim::Loop && reach_.includes(node)) {
      Tape& inner = tapes.try_emplace(node, translator_, node).first->second;
      inner.record();
      explanation_ += inner.explanation();
    } else {
      tape != nullptr && tape->keeps(node) ? tape->restore(node) : translator_.translate(node);
    }
  }
  seed();
  for (const Node* node : nodes | std::views::reverse) {
    if (!reach_.includes(node)) continue;
    translator_.writeFor(node, [&] {
      code_.setNode(node);
      for (const Value* result : node->outputs()) adjoints_.prepare(result);
      if (makerOf(node->outputs()[0])->kind() == cf::custom_backward) return reverseCustom(node);
      if (!isControlFlow(node)) {
        for (const Value* result : node->outputs()) reverseOperator(result);
        return;
      }
      for (const Value* value : capturedBy(const_cast<Node*>(node))) adjoints_.prepare(value);
      node->kind() == prim::If ? reverseIf(node) : reverseLoop(node, tapes.at(node));
    });
  }
  code_.overwrites = overwrote;
}

void Reverser::reverseOperator(const Value* result) {
  if (reach_.of(result) == Often::Never) return;
  const Node* node = makerOf(result);
  const forms::Expr isReached = adjoints_.isReached(result);
  const std::vector<const Value*> sources = gradientSources(result);
  for (const Value* source : sources) {
    adjoints_.prepare(source);
    adjoints_.markReached(source, isReached);
  }
  const Derivative& derivative = operatorOf(node).derivative;
  if (!derivative && has(node, kViews)) return;
  if (!derivative) throw Refusal("it has no derivative");

  const auto targets = [&](const Value* operand) -> std::optional<forms::View> {
    if (!reach_.isActive(operand) || std::ranges::count(sources, operand) == 0) return std::nullopt;
    return adjoints_.of(operand);
  };
  code_.when(has(node, kLinear) ? code_.number(true) : isReached, [&] {
    forms::Call call(code_, node, translator_.valuesOf(node->inputs()));
    call.results() = translator_.valuesOf(node->outputs());
    forms::Pullback back(call, adjoints_.of(result), targets);
    derivative(back);
  });
}

void Reverser::reverseCustom(const Node* results) {
  const Node* node = results->input()->node();
  const Graph& backward = *node->g(attr::Subgraph);
  forms::Expr isReached = code_.number(false);
  Stack operands;
  for (const Value* result : results->outputs()) {
    isReached = isReached | adjoints_.isReached(result);
    const at::Tensor gradient = at::empty_like(standInFor(result), at::MemoryFormat::Contiguous);
    code_.copy(code_.adopt(gradient), adjoints_.of(result));
    operands.emplace_back(gradient);
  }
  std::ranges::copy(childrenOf(translator_.valueOf(node->input(2))), std::back_inserter(operands));
  const auto inputs = node->input(1)->node()->inputs();
  for (const Value* input : inputs) {
    adjoints_.prepare(input);
    adjoints_.markReached(input, isReached);
  }
  code_.when(isReached, [&] {
    const Stack parameters = c10::fmap(backward.inputs(), [&](const Value* parameter) {
      const IValue& operand = operands.at(node->is(cf::operands)[parameter->offset()]);
      return isTensor(parameter) ? operand : forms::numberFrom(translator_.scalarOf(operand));
    });
    try {
      const Stack gradients = translator_.translate(backward.block(), parameters);
      for (size_t i = 0; i < inputs.size(); ++i) {
        if (reach_.isActive(inputs[i])) code_.add(adjoints_.of(inputs[i]), code_.locate(gradients[i].toTensor()));
      }
    } catch (const Refusal& refusal) {
      throw Refusal("in its backward, " + refusal.describe());
    }
  });
}

void Reverser::reverseIf(const Node* node) {
  const auto reverseSide = [&](const Block* side) {
    reverse(nodesOf(side), [&] {
      for (const Value* result : node->outputs()) {
        if (reach_.of(result) != Often::Never)
          adjoints_.pass(result, adjoints_.isReached(result), side->outputs()[result->offset()]);
      }
    });
  };
  const auto sides = node->blocks();
  const forms::Expr condition = code_.number(translator_.valueOf(node->input()));
  for (const size_t side : {0, 1}) {
    if (raiseIn(sides[1 - side]) != nullptr) return raiseIn(sides[side]) == nullptr ? reverseSide(sides[side]) : void();
  }
  if (const auto known = condition.known()) return reverseSide(sides[*known != 0 ? 0 : 1]);
  code_.builder().beginIf(condition.value());
  reverseSide(sides[0]);
  code_.builder().beginElse();
  reverseSide(sides[1]);
  code_.setNode(node);
  code_.builder().endIf();
}

// Between two trips, the gradient of a variable waits in that of the loop's result.
void Reverser::reverseLoop(const Node* node, Tape& tape) {
  std::vector<std::pair<Carry, forms::View>> variables;  // With whether it has been reached.
  for (const Value* result : node->outputs()) {
    const Carry carry = carryOf(const_cast<Node*>(node), result->offset());
    if (reach_.of(result) == Often::Never && reach_.of(carry.parameter) == Often::Never) continue;
    adjoints_.of(result);
    variables.emplace_back(carry, code_.reserve({}, at::kBool)).second.store({}, adjoints_.isReached(result));
  }
  const auto seed = [&] {
    for (const auto& [carry, flag] : variables) adjoints_.pass(carry.result, flag.load(), carry.next);
  };
  tape.rewind([&] {
    reverse(nodesOf(node->blocks()[0]), seed, &tape);
    code_.setNode(node);
    for (const auto& [carry, flag] : variables) {
      if (!adjoints_.staysInPlace(carry)) code_.copy(adjoints_.of(carry.result), adjoints_.of(carry.parameter));
      flag.store({}, adjoints_.isReached(carry.parameter));
    }
  });
  for (const auto& [carry, flag] : variables) adjoints_.pass(carry.result, flag.load(), carry.initial);
}

// The nodes have been translated once already. What follows uses the values of this second run, so the first is dead.
IValue translateGradient(Translator& translator, const Node* node) {
  forms::Code& code = translator.code();
  const Watched watched(node);
  const Value* result = node->input(0);
  const Reach reach(watched.nodes, watched.active, {result});
  Adjoints adjoints(translator, reach);
  Reverser(translator, reach, adjoints).reverse(watched.nodes, [&] {
    if (reach.isActive(result)) adjoints.of(result).add({}, code.index(1));
  });
  return c10::fmap(watched.copies, [&](const Value* copy) {
    const at::Tensor gradient = at::empty_like(standInFor(copy));
    adjoints.copyOut(copy, code.adopt(gradient));
    return gradient;
  });
}

}  // namespace cfopt::translate

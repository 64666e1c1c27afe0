#include "translate/backward/backward.h"

#include <ATen/OpMathType.h>

#include "translate/backward/reverser.h"
#include "translate/frame.h"

namespace cfopt::translate {
namespace {

BackwardTranslation writeBackward(const TypedGraph& typed, const Signature& signature,
                                  const std::vector<bool>& isWanted, const Settings& settings) {
  const Graph& graph = *typed.graph;
  BackwardTranslation result{.gradients = std::vector<BackwardTranslation::Gradient>(graph.inputs().size())};
  const forms::Limits limits = limitsFor(settings.size, deviceOf(signature, settings), /*goesBack=*/true);
  forms::Code code(limits, false);
  Frame frame(result, code, signature, settings);
  Translator translator(code, frame.device());

  const size_t firstGiven = signature.leaves.size() - graph.outputs().size();
  std::vector<const Value*> given;
  for (size_t i = 0; i < graph.outputs().size(); ++i) {
    if (signature.layouts[firstGiven + i]) given.push_back(graph.outputs()[i]);
  }
  const Nodes nodes = nodesOf(graph.block());
  const Reach reach(nodes, findActive(graph, isWanted), given);
  Adjoints adjoints(translator, reach);
  const auto layoutOf = [&](const Value* input) { return *signature.layouts[typed.inputLeaves[input->offset()]]; };

  std::vector<const Value*> reached;
  std::ranges::copy_if(graph.inputs(), std::back_inserter(reached),
                       [&](const Value* input) { return reach.of(input) != Often::Never; });
  for (const Value* input : reached) {
    const Layout layout = layoutOf(input);
    if (layout.isBatched || (settings.isSingle && c10::multiply_integers(layout.sizes) <= limits.elements)) continue;
    result.gradients[input->offset()].elements = result.results.size();
    adjoints.sumInto(input, frame.addResult(layout.sizes, at::toOpMathType(layout.dtype), true));
  }

  Reverser reverser(translator, reach, adjoints);
  translator.bind(graph.block(), frame.receive(typed));
  reverser.reverse(nodes, [&] {
    for (size_t i = 0; i < graph.outputs().size(); ++i) {
      const Value* output = graph.outputs()[i];
      if (signature.layouts[firstGiven + i] && reach.isActive(output))
        code.add(adjoints.of(output), frame.addArgument(firstGiven + i, c10::str("gradient", i)));
    }
  });

  for (const Value* input : reached) {
    auto& [elements, samples] = result.gradients[input->offset()];
    if (reach.of(input) == Often::Sometimes) {
      samples = result.results.size();
      frame.addResult({}, at::kFloat, true).add({}, adjoints.isReached(input));
    }
    if (elements) continue;
    elements = result.results.size();
    adjoints.copyOut(input, frame.addResult(layoutOf(input).sizes, layoutOf(input).dtype, false));
  }
  result.explanation = reverser.explanation();
  result.kernel = finish(code);
  return result;
}

}  // namespace

BackwardTranslation translateBackward(const TypedGraph& typed, const Signature& signature,
                                      const std::vector<bool>& isWanted, const Settings& settings) {
  try {
    return writeBackward(typed, signature, isWanted, settings);
  } catch (const Refusal& refusal) {
    throw Refusal(c10::str("in the backward pass, ", refusal.what()), typed.originOf(refusal.node));
  }
}

BackwardTranslation translateAllBackward(const Translation& forward, Signature arguments, const Settings& settings) {
  const TypedGraph& typed = forward.typed;
  const ActiveValues active = findActive(*typed.graph, typed.isTrained);
  const c10::Device device = *arguments.device();
  for (size_t i = 0; i < typed.graph->outputs().size(); ++i) {
    Layout gradient = forward.results[i];
    gradient.device = device;
    gradient.isBatched = !settings.isSingle;
    arguments.leaves.emplace_back();
    arguments.layouts.push_back(active.contains(typed.graph->outputs()[i]) ? std::optional(gradient) : std::nullopt);
  }
  return translateBackward(typed, arguments, typed.isTrained, settings);
}

}  // namespace cfopt::translate

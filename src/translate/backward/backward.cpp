#include "translate/backward/backward.h"

#include <ATen/OpMathType.h>

#include "translate/backward/reverser.h"
#include "translate/frame.h"

namespace cfopt::translate {
namespace {

// For one loop of one sample. A GPU has far more samples in flight.
constexpr int64_t kTapeBytesOnCpu = 256 << 10;
constexpr int64_t kTapeBytesOnGpu = 8 << 10;
/// How much more than the forward kernel the backward one may hold.
constexpr int64_t kGrowth = 8;

BackwardTranslation writeBackward(const TypedGraph& typed, const Signature& signature, const std::vector<bool>& isWanted,
                                  const Settings& settings) {
  const Graph& graph = *typed.graph;
  BackwardTranslation result{.gradients = std::vector<BackwardTranslation::Gradient>(graph.inputs().size())};
  forms::Limits limits = limitsFor(settings.size);
  limits.memory *= kGrowth;
  limits.values *= kGrowth;
  forms::Code code(limits, false);
  code.overwrites = false;
  Frame frame(result, code, signature, settings);
  Translator translator(code, frame.device());

  const size_t firstGiven = signature.leaves.size() - graph.outputs().size();
  std::vector<bool> given;
  for (const auto& layout : signature.layouts | std::views::drop(firstGiven)) given.push_back(layout.has_value());
  const Reach reach(graph, findActive(graph, isWanted), given);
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

  Reverser reverser(translator, reach, adjoints, frame.device() == at::kCPU ? kTapeBytesOnCpu : kTapeBytesOnGpu);
  translator.bind(graph.block(), frame.receive(typed));
  reverser.reverse(graph.block(), [&] {
    for (size_t i = 0; i < given.size(); ++i) {
      const Value* output = graph.outputs()[i];
      if (given[i] && reach.isActive(output))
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
    const forms::View gradient = adjoints.of(input);
    code.compute(frame.addResult(gradient.sizes, layoutOf(input).dtype, false), forms::kPlain,
                 [&](const forms::Index& index) { return gradient.load(index) + 0; });  // It started as -0.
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

}  // namespace cfopt::translate

#include "translate/translate.h"

#include <torch/csrc/jit/ir/constants.h>

#include "passes/typed/typed.h"
#include "support/symbols.h"
#include "translate/devices.h"
#include "translate/frame.h"
#include "translate/translator.h"

namespace cfopt::translate {
namespace {

/// Whether a loop may compute so many elements that moving the sample beside others with as many trips costs little.
bool mayGainByGrouping(const Graph& graph) {
  constexpr double kLeastElements = 2048;
  return std::ranges::any_of(allNodes(const_cast<Block*>(graph.block())), [](Node* loop) {
    if (loop->kind() != prim::Loop || (isCounted(loop) && isConstant(loop->input(0)))) return false;
    double elements = 0;
    for (const Node* node : allNodes(loop->blocks()[0])) {
      for (const Value* result : node->outputs() | std::views::filter(isTensor))
        elements += static_cast<double>(*result->type()->expectRef<c10::TensorType>().numel());
    }
    const auto trips = static_cast<double>(torch::jit::constant_as<int64_t>(loop->input(0)).value_or(INT64_MAX));
    return elements * trips >= kLeastElements;
  });
}

/// `typed` is that of `result`, with an output more for each of those that are `flagged`.
void translateForwards(Translation& result, const TypedGraph& typed, const std::vector<size_t>& flagged,
                       const Signature& signature, const Settings& settings) {
  const std::vector<Node*> nodes = allNodes(typed.graph->block());
  forms::Code code(
      limitsFor(settings.size, deviceOf(signature, settings), std::ranges::count(nodes, cf::gradient, &Node::kind) > 0),
      settings.diagnoses);
  Frame frame(result, code, signature, settings);
  const std::vector<size_t> stored = settings.differentiates ? std::vector<size_t>() : typed.writtenLeaves;
  const Stack parameters = frame.receive(typed, stored);
  for (const Node* node : nodes) {
    if (node->kind() != aten::warn || settings.standsAlone || settings.diagnoses) continue;
    const std::string& text = node->input(0)->node()->s(attr::value);
    if (!code.warnings.contains(text))
      code.warnings.emplace(text, code.scratch({}, at::kInt)).first->second.store({}, code.index(0));
  }
  Translator translator(code, frame.device());
  std::optional<forms::View> trips;
  if (settings.differentiates && !settings.isSingle && mayGainByGrouping(*typed.graph)) {
    code.fill(trips.emplace(code.scratch({}, at::kInt)), 0);
    translator.countTripsIn(*trips);
  }
  const Stack outputs = translator.translate(typed.graph->block(), parameters);

  const auto deliver = [&](size_t output) {
    return box(ResultLeaf{frame.deliver(outputs[output], typed.graph->outputs()[output])});
  };
  if (settings.diagnoses) result.outputs = {box(ResultLeaf{frame.deliver(forms::numberFrom(code.diagnosis()))})};
  for (const IValue& tree : settings.diagnoses ? Stack() : typed.results) {
    result.outputs.push_back(mapLeaves(tree, [&](const IValue& leaf) {
      if (const ResultLeaf* output = unbox<ResultLeaf>(leaf)) return deliver(output->index);
      return settings.standsAlone && isNumber(leaf) ? box(ResultLeaf{frame.deliver(leaf)}) : leaf;
    }));
  }
  const size_t firstFlag = outputs.size() - flagged.size(), firstWritten = firstFlag - typed.writtenLeaves.size();
  for (size_t output = firstWritten; settings.differentiates && output < firstFlag; ++output)
    result.outputs.push_back(deliver(output));
  for (size_t flag = firstFlag; const size_t output : flagged)
    result.histories[output] = {frame.deliver(outputs[flag++])};
  if (trips) {
    result.trips = ResultLeaf{result.results.size()};
    code.copy(frame.addResult({}, at::kInt, false), *trips);
  }
  for (const auto& [text, flag] : code.warnings)
    result.warnings.emplace_back(text, ResultLeaf{frame.deliver(box(flag.load().to(kernel::Type::Bool)))});
  result.mayLeaveAfterWrites = code.hasAssumption() && !stored.empty() && !settings.isSingle;
  for (size_t output = firstWritten; const size_t leaf : stored)
    code.copy(frame.memoryOf(leaf), code.locate(outputs[output++].toTensor()));
  result.raiseStatements = code.raiseStatements();
  result.kernel = finish(code);
}

}  // namespace

Translation translate(const Graph& graph, c10::ArrayRef<IValue> arguments, Settings settings) {
  settings.maxElements = limitsFor(settings.size, deviceOf(Signature(arguments), settings)).elements;
  settings.givesRagged = !settings.standsAlone;
  bool movesToGpu = false;
  const auto attempt = [&](const Settings& settings, bool unrollsEagerly) {
    Translation result{.typed = specialise(graph, arguments, settings, unrollsEagerly)};
    if (movesToGpu) leaveUnmixedResultsOnCpu(result.typed);
    TypedGraph forwards = result.typed;
    if (settings.differentiates) forwards.graph = forwards.graph->copy();
    try {
      requireOneDevice(result.typed, deviceOf(Signature(arguments), settings));
      const auto flagged =
          settings.differentiates ? flagHistories(*forwards.graph, forwards.isTrained) : std::vector<size_t>();
      translateForwards(result, forwards, flagged, Signature(arguments), settings);
    } catch (Refusal& refusal) {
      refusal.node = result.typed.originOf(refusal.node);
      refusal.followsBounds = settings.boundsSizes;
      throw;
    }
    return result;
  };
  try {
    return boundingIfNeeded(settings, !settings.isStep, attempt);
  } catch (const Refusal&) {
    // Paths may give a tensor that the program has made without a device, and one that is on the GPU.
    const Signature signature(arguments);
    const c10::Device device = deviceOf(signature, settings);
    if (device.is_cpu() || settings.device || settings.isStep || signature.needsUploads()) throw;
    settings.device = device;
    movesToGpu = true;
    return boundingIfNeeded(settings, true, attempt);
  }
}

}  // namespace cfopt::translate

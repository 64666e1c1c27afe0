#include "translate/translate.h"

#include "translate/frame.h"
#include "translate/translator.h"

namespace cfopt::translate {
namespace {

void translateForwards(Translation& result, const Signature& signature, const Settings& settings) {
  const TypedGraph& typed = result.typed;
  forms::Code code(limitsFor(settings.size), settings.diagnoses);
  Frame frame(result, code, signature, settings);
  const std::vector<size_t> stored = settings.differentiates ? std::vector<size_t>() : typed.writtenLeaves;
  const Stack parameters = frame.receive(typed, stored);
  for (const Node* node : allNodes(typed.graph->block())) {
    if (node->kind() != aten::warn || settings.standsAlone || settings.diagnoses) continue;
    const std::string& text = node->input(0)->node()->s(attr::value);
    if (!code.warnings.contains(text))
      code.warnings.emplace(text, code.scratch({}, at::kInt)).first->second.store({}, code.index(0));
  }
  const Stack outputs = Translator(code, frame.device()).translate(typed.graph->block(), parameters);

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
  const size_t firstWritten = outputs.size() - typed.writtenLeaves.size();
  for (size_t output = firstWritten; settings.differentiates && output < outputs.size(); ++output)
    result.outputs.push_back(deliver(output));
  for (const auto& [text, flag] : code.warnings)
    result.warnings.emplace_back(text, ResultLeaf{frame.deliver(box(flag.load().to(kernel::Type::Bool)))});
  if (code.assumption() != nullptr && !stored.empty() && !settings.isSingle)
    throw Refusal("a sample may have to leave the kernel here, after others have written to the arguments",
                  code.assumption());
  for (size_t output = firstWritten; const size_t leaf : stored)
    code.copy(frame.memoryOf(leaf), code.locate(outputs[output++].toTensor()));
  result.raiseStatements = code.raiseStatements();
  result.kernel = finish(code);
}

}  // namespace

Translation translate(const Graph& graph, c10::ArrayRef<IValue> arguments, Settings settings) {
  settings.maxElements = limitsFor(settings.size).elements;
  return unrollingIfNeeded([&](bool unrollsEagerly) {
    Translation result{.typed = specialise(graph, arguments, settings, unrollsEagerly)};
    try {
      translateForwards(result, Signature(arguments), settings);
    } catch (Refusal& refusal) {
      refusal.node = result.typed.originOf(refusal.node);
      throw;
    }
    return result;
  });
}

}  // namespace cfopt::translate

#include "specialise/specialise.h"

#include "analysis/aliases.h"
#include "analysis/gradient_flow.h"
#include "operators/run.h"
#include "passes/typed/typed.h"
#include "specialise/evaluator.h"
#include "support/symbols.h"

namespace cfopt {
namespace {

class Specialiser {
 public:
  Specialiser(const Graph& source, const SpecialiseOptions& options, bool unrollsEagerly)
      : source_(source), options_(options), residue_(typed_), evaluator_(residue_, options, unrollsEagerly) {}

  TypedGraph run(c10::ArrayRef<IValue> arguments) {
    const Signature signature(arguments);
    size_t leaf = 0;
    Stack parameters;
    for (const IValue& argument : arguments) {
      const Value* input = source_.inputs()[parameters.size()];
      const std::string name = input->hasDebugName() ? input->debugNameBase() : "argument";
      parameters.push_back(mapLeaves(argument, [&](const IValue&) { return receive(signature, leaf++, name); }));
    }
    try {
      const at::NoGradGuard onStandIns;
      deliver(evaluator_.evaluate(source_.block(), parameters));
    } catch (const Raises&) {
      typed_.alwaysRaises = true;
    }
    typed_.hasBounds = options_.boundsSizes;
    return std::move(typed_);
  }

 private:
  IValue receive(const Signature& signature, size_t leaf, const std::string& name) {
    const IValue& given = signature.leaves[leaf];
    const std::optional<Layout>& layout = signature.layouts[leaf];
    Variable variable{.model = given};
    if (layout && layout->isNumber) {
      variable.model = at::zeros({}, layout->dtype).item();
    } else if (layout) {
      const bool isShared = !layout->isBatched && !options_.isSingle;
      variable = {.model = isShared && isLent(given.toTensor())
                               ? given.toTensor().detach()
                               : at::empty_strided(layout->sizes, layout->strides, layout->dtype),
                  .device = options_.device.value_or(tensorOf(given)->device()),
                  .hasUncertainStrides = layout->isInterleaved,
                  .mayRequireGrad = layout->requiresGrad};
      evaluator_.receive(variable, isShared);
    } else if (tensorOf(given) != nullptr) {
      return box(Refusal("an operand is not an ordinary dense tensor"));
    } else if (given.isObject() ? !given.isCustomClass() || options_.reader == Reader::Kernel
                                : leaf >= options_.variableNumbers.size() || !options_.variableNumbers[leaf]) {
      return given;
    }
    typed_.inputLeaves.push_back(leaf);
    typed_.isTrained.push_back(options_.differentiates && variable.mayRequireGrad);
    return Residue::declare(residue_.graph().addInput(name), std::move(variable));
  }

  void deliver(const Stack& outputs) {
    Graph& graph = residue_.graph();
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Value* output = source_.outputs()[i];
      residue_.origin = output->node();
      try {
        const IValue result = evaluator_.deliverable(outputs[i]);
        if (options_.reader == Reader::PyTorch) {
          graph.registerOutput(residue_.valueOf(result, output->type()));
          continue;
        }
        typed_.results.push_back(mapLeaves(result, [&](const IValue& leaf) {
          if (!leaf.isCapsule() || isBoxed<Absent>(leaf)) return leaf;
          return box(ResultLeaf{graph.registerOutput(residue_.valueOf(leaf))});
        }));
      } catch (Refusal& refusal) {
        if (refusal.node == nullptr && output->node() != source_.param_node()) refusal.node = output->node();
        refusal.followsBounds = options_.boundsSizes;
        throw;
      }
    }
  }

  const Graph& source_;
  const SpecialiseOptions& options_;
  TypedGraph typed_{std::make_shared<Graph>()};
  Residue residue_;
  Evaluator evaluator_;
};

void findAliasedResults(TypedGraph& typed) {
  const Aliases aliases(*typed.graph);
  std::unordered_map<const Value*, int> holders;
  for (const Value* input : typed.graph->inputs()) ++holders[input];
  for (Value* output : typed.graph->outputs()) {
    for (const Value* name : aliases.upstream({output})) ++holders[name];
  }
  for (const IValue& result : typed.results) {
    typed.isAlias.push_back(anyLeaf(result, [&](const IValue& leaf) {
      Value* output = isBoxed<ResultLeaf>(leaf) ? typed.graph->outputs()[unbox<ResultLeaf>(leaf)->index] : nullptr;
      return output != nullptr && isTensor(output) &&
             (!standInFor(output).is_non_overlapping_and_dense() ||
              std::ranges::any_of(aliases.upstream({output}), [&](const Value* name) { return holders[name] > 1; }));
    }));
  }
}

}  // namespace

const Node* TypedGraph::originOf(const Node* node) const {
  // A node that a typed pass added stands just before the one that it serves.
  while (node != nullptr && !node->hasAttribute(cf::origin))
    node = node == node->owningBlock()->return_node() ? node->owningBlock()->owningNode() : node->next();
  return node != nullptr ? origins[node->i(cf::origin)] : nullptr;
}

void TypedGraph::requireSomeResult() const {
  if (!alwaysRaises) return;
  const Node* raise = raiseIn(graph->block());
  const auto words = torch::jit::constant_as<std::string>(raise->input(0));
  throw Refusal("it raises for all arguments of these dtypes and shapes" + (words ? " (" + *words + ")" : ""),
                originOf(raise));
}

std::vector<size_t> TypedGraph::savedLeaves() const {
  std::vector<size_t> leaves;
  for (size_t input = 0; const bool isSaved : findSavedInputs(*graph, findActive(*graph, isTrained))) {
    if (isSaved) leaves.push_back(inputLeaves[input]);
    ++input;
  }
  return leaves;
}

std::string TypedGraph::str() const {
  const GraphPtr shown = graph->copy();
  for (Node* node : allNodes(shown->block())) {
    if (node->hasAttribute(cf::origin)) node->removeAttribute(cf::origin);
  }
  std::string text = shown->toString();
  for (size_t output = shown->outputs().size() - writtenLeaves.size(); const size_t leaf : writtenLeaves) {
    const Value* input = shown->inputs()[std::ranges::find(inputLeaves, leaf) - inputLeaves.begin()];
    text += c10::str("# %", shown->outputs()[output++]->debugName(), " is stored to %", input->debugName(), "\n");
  }
  return text;
}

TypedGraph specialise(const Graph& source, c10::ArrayRef<IValue> arguments, const SpecialiseOptions& options,
                      bool unrollsEagerly) {
  TypedGraph typed = Specialiser(source, options, unrollsEagerly).run(arguments);
  const bool keepsWrites = options.reader == Reader::PyTorch;
  try {
    settleCopies(*typed.graph);
    if (!keepsWrites) {
      if (options.isSingle) findAliasedResults(typed);
      const std::vector<size_t> written = removeWrites(*typed.graph);
      for (const size_t input : written) typed.writtenLeaves.push_back(typed.inputLeaves[input]);
      requireRecordable(*typed.graph, typed.isTrained, written);
      mergeExits(*typed.graph);
      fillAbsent(*typed.graph);
    }
  } catch (Refusal& refusal) {
    refusal.node = typed.originOf(refusal.node);
    refusal.followsBounds = options.boundsSizes;
    throw;
  }
  removeUnused(*typed.graph);
  verifyTyped(*typed.graph, keepsWrites);
  return typed;
}

}  // namespace cfopt

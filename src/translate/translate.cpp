#include "translate/translate.h"

#include "analysis/copy_hazards.h"
#include "translate/evaluator.h"

namespace cfopt::translate {
namespace {

using Role = kernel::Buffer::Role;

/// By Size.
constexpr std::array<Limits, 3> kLimits{{
    {.elements = 64, .work = 1024, .memory = 1 << 16},
    {.elements = 4096, .work = 16384, .memory = 1 << 16},
    {.elements = 1 << 16, .work = 1 << 22, .memory = 1 << 19},
}};

class Attempt {
 public:
  Attempt(const Graph& graph, const Signature& signature, const Settings& settings, std::vector<bool>& isWritten)
      : graph_(graph),
        signature_(signature),
        settings_(settings),
        isWritten_(isWritten),
        code_(kLimits.at(static_cast<size_t>(settings.size)), settings.diagnoses) {}

  /// Gives nothing if it found a write to another leaf. That leaf must be worked on in a private copy, from the start.
  std::optional<Translation> run(c10::ArrayRef<IValue> arguments, bool unrollsEagerly) {
    code_.isGradEnabled() = at::GradMode::is_enabled();
    size_t leaf = 0;
    const Stack parameters = c10::fmap(arguments, [&](const IValue& argument) {
      return mapLeaves(argument, [&](const IValue&) { return receive(leaf++); });
    });
    const Evaluator::WarningFlags warnings = makeWarningFlags();
    Stack outputs;
    try {
      outputs = Evaluator(code_, unrollsEagerly, warnings).evaluate(graph_.block(), parameters);
    } catch (const Raises& raises) {
      code_.require(code_.number(false), raises.statement);
      result_.alwaysRaises = true;
      outputs.clear();
    }
    if (foundNewWrites()) return std::nullopt;

    if (settings_.diagnoses) outputs = {numberFrom(code_.diagnosis())};
    findAliases(outputs);
    for (size_t i = 0; i < outputs.size(); ++i) {
      try {
        result_.outputs.push_back(mapLeaves(outputs[i], [&](const IValue& value) { return deliver(value); }));
      } catch (Refusal& refusal) {
        if (refusal.node == nullptr && graph_.outputs()[i]->node() != graph_.param_node())
          refusal.node = graph_.outputs()[i]->node();
        throw;
      }
    }
    for (const auto& [text, flag] : warnings)
      result_.warnings.emplace_back(text, *unbox<ResultLeaf>(deliver(box(flag.load().to(Type::Bool)))));
    if (code_.assumption() != nullptr && !result_.writtenLeaves.empty() && !settings_.isSingle) {
      throw Refusal("a sample may have to leave the kernel here, after others have written to the arguments",
                    Refusal::Cure::None, code_.assumption());
    }
    for (const Input& input : inputs_) {
      const View view = code_.read(input.standIn);
      if (isWritten_[input.leaf]) code_.copy(input.memory, view);
    }
    requireFaithfulCopies(code_.copyLog());
    result_.raiseStatements = code_.raiseStatements();
    result_.kernel = code_.finish();
    return std::move(result_);
  }

 private:
  struct Input {
    size_t leaf;
    at::Tensor standIn;
    View memory;  // The caller's.
  };

  View addArgumentBuffer(Binding binding, Role role, const Layout& layout, std::string name) {
    result_.bindings.push_back(binding);
    const auto sampleStride = role == Role::Shared ? std::nullopt : layout.sampleStride;
    const kernel::Buffer buffer{role, storageOf(layout.dtype), layout.extent(), sampleStride, std::move(name)};
    return {code_.addBuffer(buffer, layout.dtype), layout.dtype, layout.sizes, layout.strides, code_.index(0)};
  }

  std::string nameOf(size_t leaf) const {
    const bool isFlat = signature_.leaves.size() == graph_.inputs().size();
    return isFlat && graph_.inputs()[leaf]->hasDebugName() ? graph_.inputs()[leaf]->debugNameBase()
                                                           : c10::str("argument", leaf);
  }

  IValue receive(size_t leaf) {
    const IValue& value = signature_.leaves[leaf];
    if (leaf < settings_.variableNumbers.size() && settings_.variableNumbers[leaf]) {
      const Layout layout{.dtype = value.toScalar().type()};
      return box(addArgumentBuffer({Binding::Source::Number, leaf}, Role::Shared, layout, nameOf(leaf)).load());
    }
    if (tensorOf(value) == nullptr) return value;
    const std::optional<Layout>& layout = signature_.layouts[leaf];
    if (!layout) return box(Refusal("an operand is not an ordinary dense tensor"));
    if (!isKernelDtype(layout->dtype))
      return box(Refusal(c10::str("kernels do not hold tensors of dtype ", layout->dtype)));
    if (layout->extent() > INT32_MAX) return box(Refusal("an operand spans 2^31 elements or more"));
    return receiveTensor(leaf, *layout);
  }

  IValue receiveTensor(size_t leaf, const Layout& layout) {
    const Role role = isWritten_[leaf] ? Role::InOut : layout.isBatched ? Role::Input : Role::Shared;
    const at::Tensor standIn = at::empty_strided(layout.sizes, layout.strides, layout.dtype);
    std::string name = nameOf(leaf);
    if (!standIn.is_contiguous()) name += c10::str(" (shape ", standIn.sizes(), ", strides ", standIn.strides(), ")");
    View memory = addArgumentBuffer({Binding::Source::Argument, leaf}, role, layout, name);
    if (layout.isNumber) return box(memory.load());
    if (isWritten_[leaf]) result_.writtenLeaves.push_back(leaf);
    if (layout.isInterleaved) {
      code_.builder().buffer(memory.buffer).size = INT32_MAX;
      const Layout table{.dtype = at::kLong, .sizes = {memory.rank()}, .strides = {1}};
      const View strides =
          addArgumentBuffer({Binding::Source::Strides, leaf}, Role::Shared, table, nameOf(leaf) + "_strides");
      for (int64_t dim = 0; dim < memory.rank(); ++dim)
        memory.variableStrides.push_back(strides.select(0, dim).load().to(Type::I32));
    }

    if (isWritten_[leaf] || layout.isInterleaved) {
      const View staged = code_.adopt(standIn);
      code_.factsOf(staged.buffer).hasUncertainStrides = layout.isInterleaved;
      code_.copy(staged, memory);
    } else {
      code_.bind(standIn, memory.buffer);
    }
    code_.factsOf(code_.bufferOf(standIn)).isShared = !layout.isBatched && !settings_.isSingle;
    code_.factsOf(code_.bufferOf(standIn)).requiresGrad = layout.requiresGrad;
    inputs_.push_back({leaf, standIn, std::move(memory)});
    return standIn;
  }

  Evaluator::WarningFlags makeWarningFlags() {
    Evaluator::WarningFlags flags;
    if (!settings_.reportsWarnings || settings_.diagnoses) return flags;
    for (const Node* node : allNodes(const_cast<Graph&>(graph_).block())) {
      const std::optional<std::string> text = Evaluator::fixedWarning(node);
      if (text && !flags.contains(*text))
        flags.emplace(*text, code_.scratch({}, at::kInt)).first->second.store({}, code_.index(0));
    }
    return flags;
  }

  bool foundNewWrites() {
    bool found = false;
    for (const Input& input : inputs_) {
      if (isWritten_[input.leaf] || !code_.factsOf(code_.bufferOf(input.standIn)).isWritten) continue;
      isWritten_[input.leaf] = found = true;
    }
    return found;
  }

  void findAliases(const Stack& outputs) {
    std::map<int, int> names;
    for (const Input& input : inputs_) ++names[code_.bufferOf(input.standIn)];
    for (const IValue& output : outputs) {
      forEachLeaf(output, [&](const IValue& leaf) {
        if (leaf.isTensor()) ++names[code_.bufferOf(leaf.toTensor())];
      });
    }
    for (const IValue& output : outputs) {
      result_.isAlias.push_back(anyLeaf(output, [&](const IValue& leaf) {
        if (!leaf.isTensor()) return false;
        const int buffer = code_.bufferOf(leaf.toTensor());
        const bool losesStrides = !leaf.toTensor().is_non_overlapping_and_dense();
        return names[buffer] > 1 || losesStrides || takesPartInRenaming(code_.copyLog(), buffer);
      }));
    }
  }

  IValue deliver(const IValue& value) {
    if (const Refusal* refusal = unbox<Refusal>(value)) throw *refusal;
    if (settings_.storesKnownResults && isNumber(value)) return deliver(box(code_.number(value)));
    const Expr* number = unbox<Expr>(value);
    if (number == nullptr && !value.isTensor()) return value;
    Layout layout{.isNumber = number != nullptr};
    if (number != nullptr) {
      layout.dtype = placeholderFor(value, 0).toScalar().type();
    } else {
      const at::Tensor& tensor = value.toTensor();
      if (tensor.numel() > code_.limits().elements) throw Refusal("a result is large enough for ATen");
      const at::Tensor model =
          at::empty_like(tensor, settings_.isSingle ? at::MemoryFormat::Preserve : at::MemoryFormat::Contiguous);
      layout = {.dtype = model.scalar_type(),
                .sizes = at::DimVector(model.sizes()),
                .strides = at::DimVector(model.strides())};
    }
    layout.sampleStride = layout.extent();
    const size_t index = result_.results.size();
    const View out =
        addArgumentBuffer({Binding::Source::Result, index}, Role::Output, layout, c10::str("result", index));
    number != nullptr ? out.store({}, *number) : code_.copy(out, code_.read(value.toTensor()));
    result_.results.push_back(std::move(layout));
    return box(ResultLeaf{index});
  }

  const Graph& graph_;
  const Signature& signature_;
  const Settings& settings_;
  std::vector<bool>& isWritten_;
  Emitter code_;
  std::vector<Input> inputs_;
  Translation result_;
};

void refuseWritesToMergedBroadcasts(const Graph& graph) {
  const auto isMerged = [](Value* value) { return mergingNode(value) != nullptr; };
  for (const auto& [merged, write] : findWrittenBroadcasts(Aliases(const_cast<Graph&>(graph)), isMerged)) {
    throw Refusal("it writes to a tensor whose elements share memory on some paths", Refusal::Cure::None, write);
  }
}

}  // namespace

Translation translate(const Graph& graph, c10::ArrayRef<IValue> arguments, const Settings& settings) {
  refuseWritesToMergedBroadcasts(graph);
  const Signature signature(arguments);
  const auto attemptUntilSettled = [&](bool unrollsEagerly) {
    std::vector<bool> isWritten(signature.leaves.size());
    while (true) {
      if (auto result = Attempt(graph, signature, settings, isWritten).run(arguments, unrollsEagerly))
        return std::move(*result);
    }
  };
  try {
    return attemptUntilSettled(false);
  } catch (const Refusal& refusal) {
    if (refusal.cure != Refusal::Cure::Unrolling) throw;
    try {
      return attemptUntilSettled(true);
    } catch (const Refusal&) {
      throw refusal;  // It speaks of the program as it was written.
    }
  }
}

bool mayTranslate(const Node* node) {
  return Evaluator::knows(node) && std::ranges::all_of(node->blocks(), [](const Block* block) {
           return Evaluator::raiseIn(block) != nullptr ||
                  std::all_of(block->nodes().begin(), block->nodes().end(), mayTranslate);
         });
}

}  // namespace cfopt::translate

// The kernel's arguments and results.
#include "translate/translate.h"

#include "operators/forms/call.h"
#include "operators/run.h"
#include "translate/translator.h"

namespace cfopt::translate {
namespace {

using forms::View;
using Role = kernel::Buffer::Role;

/// By Size.
constexpr std::array<forms::Limits, 3> kLimits{{
    {.elements = 64, .work = 1024, .memory = 1 << 16},
    {.elements = 4096, .work = 16384, .memory = 1 << 16},
    {.elements = 1 << 16, .work = 1 << 22, .memory = 1 << 19},
}};

class Frame {
 public:
  Frame(Translation& result, const Signature& signature, const Settings& settings)
      : result_(result),
        typed_(result.typed),
        signature_(signature),
        settings_(settings),
        device_(settings.device.value_or(signature.device().value_or(at::kCPU)).type()),
        code_(kLimits.at(static_cast<size_t>(settings.size)), settings.diagnoses) {}

  void run() {
    const Stack parameters = c10::fmap(typed_.graph->inputs(), [&](const Value* input) { return receive(input); });
    for (const Node* node : allNodes(typed_.graph->block())) {
      if (node->kind() != aten::warn || settings_.standsAlone || settings_.diagnoses) continue;
      const std::string& text = node->input(0)->node()->s(attr::value);
      if (!code_.warnings.contains(text))
        code_.warnings.emplace(text, code_.scratch({}, at::kInt)).first->second.store({}, code_.index(0));
    }
    const Stack outputs = Translator(code_, device_).translate(typed_.graph->block(), parameters);

    if (settings_.diagnoses) result_.outputs = {deliver(forms::numberFrom(code_.diagnosis()))};
    for (const IValue& tree : settings_.diagnoses ? Stack() : typed_.results) {
      result_.outputs.push_back(mapLeaves(tree, [&](const IValue& leaf) {
        const ResultLeaf* result = unbox<ResultLeaf>(leaf);
        if (result == nullptr) return settings_.standsAlone && isNumber(leaf) ? deliver(leaf) : leaf;
        requireDeliverable(typed_.graph->outputs()[result->index]);
        return deliver(outputs[result->index], typed_.graph->outputs()[result->index]);
      }));
    }
    for (const auto& [text, flag] : code_.warnings)
      result_.warnings.emplace_back(text, *unbox<ResultLeaf>(deliver(box(flag.load().to(kernel::Type::Bool)))));
    if (code_.assumption() != nullptr && !typed_.writtenLeaves.empty() && !settings_.isSingle)
      throw Refusal("a sample may have to leave the kernel here, after others have written to the arguments",
                    code_.assumption());
    for (size_t output = outputs.size() - typed_.writtenLeaves.size(); const size_t leaf : typed_.writtenLeaves)
      code_.copy(memories_.at(leaf), code_.locate(outputs[output++].toTensor()));
    result_.raiseStatements = code_.raiseStatements();
    result_.kernel = finish(code_);
  }

 private:
  View addBuffer(Binding binding, Role role, const Layout& layout, std::string name) {
    result_.bindings.push_back(binding);
    const auto sampleStride = role == Role::Shared ? std::nullopt : layout.sampleStride;
    const kernel::Buffer buffer{role, forms::storageOf(layout.dtype), layout.extent(), sampleStride, std::move(name)};
    return {code_.builder().addBuffer(buffer), layout.dtype, layout.sizes, layout.strides, code_.index(0)};
  }

  IValue receive(const Value* input) {
    const size_t leaf = typed_.inputLeaves[input->offset()];
    std::string name = input->debugNameBase();
    if (!signature_.layouts[leaf]) {
      const Layout layout{.dtype = signature_.leaves[leaf].toScalar().type()};
      return box(addBuffer({Binding::Source::Number, leaf}, Role::Shared, layout, name).load());
    }
    const Layout& layout = *signature_.layouts[leaf];
    if (!forms::isKernelDtype(layout.dtype) || layout.extent() > INT32_MAX) {
      if (!input->hasUses()) return {};
      throw Refusal(layout.extent() > INT32_MAX ? "an operand spans 2^31 elements or more"
                                                : c10::str("kernels do not hold tensors of dtype ", layout.dtype),
                    input->uses()[0].user);
    }
    const bool isWritten = std::ranges::count(typed_.writtenLeaves, leaf) > 0;
    const Role role = isWritten ? Role::InOut : layout.isBatched ? Role::Input : Role::Shared;
    const at::Tensor standIn = at::empty_strided(layout.sizes, layout.strides, layout.dtype);
    if (!standIn.is_contiguous()) name += c10::str(" (shape ", standIn.sizes(), ", strides ", standIn.strides(), ")");
    View& memory = memories_[leaf] = addBuffer({Binding::Source::Argument, leaf}, role, layout, name);
    if (layout.isNumber) return box(memory.load());

    if (layout.isInterleaved) {
      code_.builder().buffer(memory.buffer).size = INT32_MAX;
      const Layout table{.dtype = at::kLong, .sizes = {memory.rank()}, .strides = {1}};
      const View strides =
          addBuffer({Binding::Source::Strides, leaf}, Role::Shared, table, input->debugNameBase() + "_strides");
      for (int64_t dim = 0; dim < memory.rank(); ++dim)
        memory.variableStrides.push_back(strides.select(0, dim).load().to(kernel::Type::I32));
    }
    isWritten || layout.isInterleaved ? code_.copy(code_.adopt(standIn), memory) : code_.bind(standIn, memory.buffer);
    return standIn;
  }

  void requireDeliverable(const Value* output) const {
    const auto type = output->type()->cast<c10::TensorType>();
    if (type && std::cmp_greater(*type->numel(), code_.limits().elements))
      throw Refusal("a result is large enough for ATen", output->node());
    if (type && type->device()->type() != device_)
      throw Refusal("its result is not on the GPU; pass device=x.device", output->node());
  }

  IValue deliver(const IValue& value, const Value* typed = nullptr) {
    Layout layout{.isNumber = !value.isTensor()};
    if (layout.isNumber) {
      layout.dtype = forms::placeholderFor(value).toScalar().type();
    } else {
      const at::Tensor model = at::empty_like(
          standInFor(typed), settings_.isSingle ? at::MemoryFormat::Preserve : at::MemoryFormat::Contiguous);
      layout = {.dtype = model.scalar_type(),
                .sizes = at::DimVector(model.sizes()),
                .strides = at::DimVector(model.strides())};
    }
    layout.sampleStride = layout.extent();
    const size_t index = result_.results.size();
    const View out = addBuffer({Binding::Source::Result, index}, Role::Output, layout, c10::str("result", index));
    code_.copy(out, layout.isNumber ? View::of(code_.number(value)) : code_.locate(value.toTensor()));
    result_.results.push_back(std::move(layout));
    return box(ResultLeaf{index});
  }

  Translation& result_;
  const TypedGraph& typed_;
  const Signature& signature_;
  const Settings& settings_;
  c10::DeviceType device_;
  forms::Code code_;
  std::map<size_t, View> memories_;  // The caller's, by leaf.
};

}  // namespace

Translation translate(const Graph& graph, c10::ArrayRef<IValue> arguments, Settings settings) {
  settings.maxElements = kLimits.at(static_cast<size_t>(settings.size)).elements;
  return unrollingIfNeeded([&](bool unrollsEagerly) {
    Translation result{specialise(graph, arguments, settings, unrollsEagerly)};
    try {
      Frame(result, Signature(arguments), settings).run();
    } catch (Refusal& refusal) {
      refusal.node = result.typed.originOf(refusal.node);
      throw;
    }
    return result;
  });
}

}  // namespace cfopt::translate

#include "specialise/typed_body.h"

#include <torch/csrc/jit/passes/dead_code_elimination.h>
#include <torch/csrc/jit/passes/shape_analysis.h>

#include "analysis/effects.h"
#include "passes/passes.h"
#include "passes/typed/typed.h"
#include "specialise/specialise.h"
#include "support/symbols.h"

namespace cfopt {
namespace {

/// A longer loop is better left for PyTorch to run than unrolled.
constexpr int64_t kMaxTripsForPyTorch = 64;
constexpr const char* kRemedy = "; lower it again for these, or for none in particular";

bool drawsTensor(const Node* node) {
  return effectOf(node) == Effect::Random && !node->outputs().empty() && isTensor(node->outputs()[0]);
}

/// It has a type, but a batch has no one view for it.
bool isMovingSlice(const Node* node) {
  return node->kind() == aten::narrow && !isConstant(node->input(2));
}

/// Leaves just the draws that PyTorch's executor would make.
void settleDraws(const GraphPtr& graph) {
  if (std::ranges::none_of(allNodes(graph->block()), drawsTensor)) return;
  PassContext context;
  keepUnusedDraws(graph, context);
  torch::jit::EliminateDeadCode(graph);
}

/// Takes values apart as their examples are, and checks them on the way.
class Unpacker {
 public:
  Unpacker(const Emitter& emit, const std::vector<bool>& isVariable) : emit_(emit), isVariable_(isVariable) {}

  void add(Value* value, const IValue& example, const std::string& name) {
    const std::string message = c10::str("this model was lowered for other arguments or state: '", name, "' must be ");
    const auto require = [&](Value* holds, const std::string& what) {
      Node* check = emit_.branch(holds);
      Emitter::atEnd(check->blocks()[1], check)
          .op(prim::RaiseException, {message + what + kRemedy, "builtins.RuntimeError"});
    };
    using enum c10::TypeKind;
    const c10::TypeKind kind = value->type()->kind();
    const bool isOpen = kind == OptionalType || kind == UnionType || kind == AnyType || kind == NumberType;
    if (isOpen && example.isNone()) {
      require(emit_.op(aten::__is__, {value, IValue()}), describe(example));
    } else if (isOpen) {
      const bool isPlainOptional = kind == OptionalType && value->type()->containedType(0)->kind() != NumberType;
      const TypePtr type = isPlainOptional ? value->type()->containedType(0) : c10::unshapedType(example.type());
      require(isPlainOptional ? emit_.op(aten::__isnot__, {value, IValue()})
                              : emit_.insert(emit_.graph().createIsInstance(value, {type}))->output(),
              describe(example));
      value = emit_.insert(emit_.graph().create(prim::unchecked_cast, {value}))->output()->setType(type);
    }
    if (!isBranch(example)) {
      if (example.isTensor()) {
        const at::Tensor& tensor = example.toTensor();
        emit_.helper("require_like", {value, IValue(tensor.sizes()), IValue(tensor.scalar_type()),
                                      message + describe(example) + kRemedy});
      } else if (!example.isNone() && !example.isObject() && !isVariable_[leaves.size()]) {
        require(
            example.isDouble() ? emit_.helper("is_same_float", {value, example}) : emit_.op(aten::eq, {value, example}),
            c10::str(example));
      }
      return leaves.push_back(value);
    }
    const Stack children = childrenOf(example);
    if (!example.isTuple())
      require(emit_.op(aten::eq, {emit_.op(aten::len, {value}), std::ssize(children)}), describe(example));
    Stack keys;
    if (example.isGenericDict()) {
      for (const auto& entry : example.toGenericDict()) keys.push_back(entry.key());
      for (Value* key : emit_.unpack(emit_.op(aten::keys, {value}), keys.size()))
        require(emit_.op(aten::eq, {key, keys[key->offset()]}), "a dict with the same keys, in the same order");
      value = emit_.op(aten::values, {value});
    }
    const auto parts = example.isTuple() ? emit_.unpack(value) : emit_.unpack(value, children.size());
    for (size_t i = 0; i < parts.size(); ++i)
      add(parts[i], children[i], c10::str(name, "[", keys.empty() ? IValue(static_cast<int64_t>(i)) : keys[i], "]"));
  }

  std::vector<Value*> leaves;

 private:
  const Emitter& emit_;
  const std::vector<bool>& isVariable_;
};

}  // namespace

TypedBody typedBody(const Program& program, Stack arguments, BodyOptions wanted) {
  const auto [takesAnyNumbers, isLowered, boundsSizes, givesRagged] = wanted;
  SpecialiseOptions options{.reader = Reader::PyTorch,
                            .isSingle = true,
                            .maxUnrolledTrips = kMaxTripsForPyTorch,
                            .device = at::kCPU,
                            .givesRagged = givesRagged};
  for (const IValue& leaf : Signature(arguments).leaves)
    options.variableNumbers.push_back(takesAnyNumbers && (leaf.isInt() || leaf.isDouble() || leaf.isBool()));
  program.appendState(arguments);
  options.variableNumbers.resize(Signature(arguments).leaves.size());
  if (!isLowered) settleDraws(program.graph());
  const TypedGraph typed = boundingIfNeeded(options, boundsSizes, [&](const auto& tried, bool unrollsEagerly) {
    TypedGraph result = specialise(*program.graph(), arguments, tried, unrollsEagerly);
    const std::vector<Node*> nodes = allNodes(result.graph->block());
    if (const auto slice = std::ranges::find_if(nodes, isMovingSlice); boundsSizes && slice != nodes.end())
      throw Refusal("its start follows the data", result.originOf(*slice), Refusal::Cure::Bounds);
    return result;
  });
  typed.requireSomeResult();

  const auto typedInputs = typed.graph->inputs();
  const auto tensor = std::ranges::find_if(typedInputs, isTensor);
  if (isLowered) fillAbsent(*typed.graph, tensor != typedInputs.end() ? *tensor : nullptr);

  auto body = std::make_shared<Graph>();
  for (Value* input : program.original().inputs()) body->addInput()->copyMetadata(input);
  const Emitter emit(body->return_node(), typed.graph->return_node()->prev());
  Unpacker unpacker(emit, options.variableNumbers);
  const std::vector<Value*> values = program.readInputs(emit);
  for (size_t i = 0; i < values.size(); ++i)
    unpacker.add(values[i], arguments[i], program.graph()->inputs()[i]->debugNameBase());
  const auto inputs = c10::fmap(typed.inputLeaves, [&](size_t leaf) { return unpacker.leaves[leaf]; });
  if (isLowered && tensor != typedInputs.end()) {
    const at::Tensor empty = at::zeros({0, 0}, at::kFloat);
    emit.helper("require_dtype_rules",
                {inputs[(*tensor)->offset()], IValue(c10::get_default_dtype_as_scalartype()),
                 IValue(empty.mm(empty).scalar_type()),
                 c10::str("this model was lowered for another default dtype or autocast mode", kRemedy)});
  }
  for (Value* output : torch::jit::insertGraph(*body, *typed.graph, inputs)) body->registerOutput(output);
  for (Node* node : allNodes(body->block())) {
    if (node->hasAttribute(cf::origin)) node->removeAttribute(cf::origin);
  }
  torch::jit::EraseShapeInformation(body);
  // Unrolling and folding leave draws that nothing needs, which the original makes all the same.
  for (Node* draw : allNodes(body->block()) | std::views::filter(drawsTensor))
    Emitter::after(draw).helper("keep", {draw->outputs()[0]});
  return {body, typed.hasBounds};
}

}  // namespace cfopt

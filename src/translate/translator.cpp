#include "translate/translator.h"

#include <torch/csrc/jit/ir/constants.h>

#include "operators/forms/call.h"
#include "operators/operators.h"
#include "operators/run.h"
#include "support/errors.h"
#include "support/symbols.h"
#include "translate/backward/reverser.h"

namespace cfopt::translate {
namespace {

using forms::Expr;
using forms::Exprs;
using kernel::Op;

/// Two views of one buffer with more elements than this are merged by their offsets rather than copied.
constexpr int64_t kMaxCopiedView = 16;

/// The node, if it is a `raise` that gives the program's error when it is run alone.
const Node* statementOf(const Node* raise) {
  return raise->hasAttribute(cf::paraphrase) ? nullptr : raise;
}

/// Whether the loop may work on the very buffer that a variable starts with.
bool isHandedOver(const Value* initial, const Node* loop) {
  const Node* maker = initial->node();
  return maker->kind() == aten::alias && maker->hasAttribute(cf::reuses) && initial->uses().size() == 1 &&
         maker->owningBlock() == loop->owningBlock();
}

/// What the sides of an If must copy is only known once both are built, so the copies follow in a second If on the same
/// condition. This joins each such pair.
void joinSplitIfs(kernel::Block& block) {
  std::vector<kernel::Instruction> joined;
  for (kernel::Instruction& instruction : block.instructions) {
    kernel::Instruction* last = joined.empty() ? nullptr : &joined.back();
    if (last == nullptr || last->op != Op::If || instruction.op != Op::If || !last->results.empty() ||
        last->operands != instruction.operands) {
      joined.push_back(std::move(instruction));
      continue;
    }
    for (size_t side = 0; side < 2; ++side) {
      std::ranges::move(instruction.blocks[side].instructions, std::back_inserter(last->blocks[side].instructions));
      last->blocks[side].yields = instruction.blocks[side].yields;
    }
    last->results = instruction.results;
  }
  block.instructions = std::move(joined);
  for (kernel::Instruction& instruction : block.instructions) std::ranges::for_each(instruction.blocks, joinSplitIfs);
}

}  // namespace

bool isCounted(const Node* loop) {
  const auto holds = [](const Value* condition) { return torch::jit::constant_as<bool>(condition) == true; };
  return holds(loop->input(1)) && holds(loop->blocks()[0]->outputs()[0]);
}

kernel::Kernel finish(forms::Code& code) {
  kernel::Kernel kernel = std::move(code.builder()).finish();
  joinSplitIfs(kernel.body);
  return kernel;
}

Stack Translator::translate(const Block* block, const Stack& parameters) {
  bind(block, parameters);
  for (const Node* node : block->nodes()) translate(node);
  return valuesOf(block->outputs());
}

void Translator::bind(const Block* block, const Stack& parameters) {
  for (size_t i = 0; i < parameters.size(); ++i) values_[block->inputs()[i]] = parameters[i];
}

void Translator::translate(const Node* node, const Trips& trips) {
  if (node->kind() == prim::Constant) return;
  writeFor(node, [&] {
    Stack outputs = translateNode(node, valuesOf(node->inputs()), trips);
    for (size_t i = 0; i < node->outputs().size(); ++i) values_[node->output(i)] = std::move(outputs.at(i));
  });
}

void Translator::writeFor(const Node* node, c10::function_ref<void()> write) {
  try {
    if (std::cmp_greater(code_.builder().valueCount(), code_.limits().values))
      throw Refusal("the code up to here is too long for one kernel");
    write();
  } catch (Refusal& refusal) {
    if (refusal.node == nullptr) refusal.node = node;
    throw;
  } catch (const c10::Error& error) {
    throw Refusal("kernels do not have this form of it (" + lastLineOf(error) + ")", node);
  } catch (const std::out_of_range&) {
    throw Refusal("kernels do not have this form of it", node);
  }
}

IValue Translator::valueOf(const Value* name) const {
  return isConstant(name) ? *torch::jit::toIValue(name) : values_.at(name);
}

Stack Translator::valuesOf(c10::ArrayRef<const Value*> names) const {
  return c10::fmap(names, [&](const Value* name) { return valueOf(name); });
}

Stack Translator::translateNode(const Node* node, Stack inputs, const Trips& trips) {
  if (node->kind() == prim::ListUnpack) return childrenOf(inputs[0]);
  if (node->kind() == prim::ListConstruct) {
    c10::impl::GenericList list(node->output()->type()->containedType(0));
    for (IValue& element : inputs) list.push_back(std::move(element));
    return {list};
  }
  code_.setNode(node);
  if (node->kind() == prim::If) return translateIf(node, code_.number(inputs[0]));
  if (node->kind() == prim::Loop) return translateLoop(node, inputs, trips);
  if (node->kind() == cf::gradient) return {translateGradient(*this, node)};
  if (node->kind() == prim::RaiseException) {
    code_.require(code_.number(false), statementOf(node));
    return {};
  }
  forms::Call call(code_, node, std::move(inputs));
  std::get<KernelForm>(operatorOf(node).kernel)(call);
  return std::move(call.results());
}

bool Translator::isScalar(const Value* typed) {
  return !isTensor(typed) || typed->type()->expectRef<c10::TensorType>().numel() == 1;
}

Expr Translator::scalarOf(const IValue& value) {
  if (!value.isTensor()) return code_.number(value);
  return code_.locate(value.toTensor()).load(forms::Index(value.toTensor().dim(), code_.index(0)));
}

IValue Translator::fromScalar(Expr scalar, const Value* typed) {
  if (!isTensor(typed)) return forms::numberFrom(scalar);
  const at::Tensor standIn = standInFor(typed);
  code_.bind(standIn, forms::View::kOneValue, scalar);
  return standIn;
}

Stack Translator::translateIf(const Node* node, Expr condition) {
  const auto blocks = node->blocks();
  if (const auto known = condition.known()) return translate(blocks[*known != 0 ? 0 : 1], {});
  // An assertion needs no If.
  for (const size_t side : {0, 1}) {
    const Node* raise = raiseIn(blocks[side]);
    const auto isPartOfIt = [&](const Node* inner) { return inner == raise || inner->kind() == prim::Constant; };
    if (raise == nullptr || !std::all_of(blocks[side]->nodes().begin(), blocks[side]->nodes().end(), isPartOfIt))
      continue;
    if (raise->hasAttribute(cf::assumed)) code_.noteAssumption();
    code_.require(side == 0 ? !condition : condition, statementOf(raise));
    return translate(blocks[1 - side], {});
  }
  kernel::Builder& builder = code_.builder();
  std::array<Stack, 2> sides;
  builder.beginIf(condition.value());
  sides[0] = translate(blocks[0], {});
  builder.beginElse();
  sides[1] = translate(blocks[1], {});
  builder.endIf();
  code_.setNode(node);

  enum class Way : uint8_t { Same, Scalar, Offset, Copy };
  Stack results = sides[0];
  const std::vector<Way> ways = c10::fmap(node->outputs(), [&](const Value* output) {
    if (!isTensor(output)) return Way::Scalar;
    const at::Tensor& a = sides[0][output->offset()].toTensor();
    const at::Tensor& b = sides[1][output->offset()].toTensor();
    if (code_.areSame(a, b)) return Way::Same;
    if (isScalar(output)) return Way::Scalar;
    const bool isOneBuffer = code_.bufferOf(a) == code_.bufferOf(b) && code_.bufferOf(a) >= 0;
    if (isOneBuffer && a.strides() == b.strides() && a.numel() > kMaxCopiedView) return Way::Offset;
    results[output->offset()] = standInFor(output);
    code_.adopt(results[output->offset()].toTensor());
    return Way::Copy;
  });
  if (std::ranges::count(ways, Way::Same) == std::ssize(ways)) return results;
  const auto handOut = [&](const Stack& values) {
    std::vector<kernel::Value> yields;
    for (size_t i = 0; i < ways.size(); ++i) {
      if (ways[i] == Way::Scalar) yields.push_back(scalarOf(values[i]).value());
      if (ways[i] == Way::Offset) yields.push_back(code_.locate(values[i].toTensor()).offset.value());
      if (ways[i] == Way::Copy) code_.copy(code_.locate(results[i].toTensor()), code_.locate(values[i].toTensor()));
    }
    return yields;
  };
  builder.beginIf(condition.value());
  builder.beginElse(handOut(sides[0]));
  const std::vector<kernel::Value> merged = builder.endIf(handOut(sides[1]));
  for (size_t i = 0, next = 0; i < ways.size(); ++i) {
    if (ways[i] == Way::Scalar) results[i] = fromScalar(code_.wrap(merged[next++]), node->output(i));
    if (ways[i] == Way::Offset) results[i] = code_.movedTo(results[i].toTensor(), code_.wrap(merged[next++]));
  }
  return results;
}

// The kernel's loop carries the scalars. Each other variable has a buffer for its home.
Stack Translator::translateLoop(const Node* node, const Stack& inputs, const Trips& trips) {
  Stack homes;
  for (const Value* result : node->outputs()) {
    const size_t position = result->offset() + 2;
    const bool isInPlace = isHandedOver(node->input(position), node);
    homes.push_back(isScalar(result) ? IValue() : isInPlace ? inputs[position] : IValue(standInFor(result)));
    if (homes.back().isTensor() && !isInPlace) code_.adopt(homes.back().toTensor());
  }
  // Copies tensors to their homes, all at once, and gives the scalars.
  const auto assign = [&](c10::ArrayRef<IValue> values) {
    Exprs scalars;
    std::vector<std::pair<at::Tensor, at::Tensor>> moves;
    for (size_t i = 0; i < homes.size(); ++i) {
      if (homes[i].isNone()) {
        scalars.push_back(scalarOf(values[i]));
      } else if (!code_.areSame(homes[i].toTensor(), values[i].toTensor())) {
        moves.emplace_back(homes[i].toTensor(), values[i].toTensor());
      }
    }
    for (auto& [home, source] : moves) {
      const auto overwrites = [&](const auto& move) { return code_.bufferOf(move.first) == code_.bufferOf(source); };
      if (std::ranges::none_of(moves, overwrites)) continue;
      const at::Tensor staged = at::empty_like(source);
      code_.copy(code_.adopt(staged), code_.locate(std::exchange(source, staged)));
    }
    for (const auto& [home, source] : moves) code_.copy(code_.locate(home), code_.locate(source));
    return scalars;
  };
  const auto variables = [&](c10::ArrayRef<Expr> scalars) {
    Stack values = homes;
    for (size_t i = 0, next = 0; i < values.size(); ++i) {
      if (values[i].isNone()) values[i] = fromScalar(scalars[next++], node->output(i));
    }
    return values;
  };
  const Exprs parameters =
      code_.beginLoop(code_.number(inputs[0]), code_.number(inputs[1]), assign(c10::ArrayRef(inputs).slice(2)));
  Stack current = variables(c10::ArrayRef(parameters).slice(1));
  const Expr trip = trips.resumedAt ? parameters[0] + *trips.resumedAt : parameters[0];
  if (trips.watch) trips.watch(trip, current);
  if (tripCounter_ && !(isCounted(node) && isConstant(node->input(0)))) tripCounter_->add({}, code_.index(1));
  current.insert(current.begin(), forms::numberFrom(trip));
  // All that a trip can overwrite is the loop's own.
  const bool overwrote = std::exchange(code_.overwrites, true);
  const Block* body = node->blocks()[0];
  bind(body, current);
  for (const Node* inner : body->nodes()) {
    translate(inner);
    if (trips.watchNode) trips.watchNode(trip, inner);
  }
  const Stack next = valuesOf(body->outputs());
  code_.overwrites = overwrote;
  code_.setNode(node);
  const Expr goesOn = code_.number(trips.resumedAt ? IValue(true) : next[0]);
  return variables(code_.endLoop(goesOn, assign(c10::ArrayRef(next).slice(1))));
}

}  // namespace cfopt::translate

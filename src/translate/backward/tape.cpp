#include "translate/backward/tape.h"

#include <torch/csrc/jit/ir/constants.h>

#include <bit>

#include "operators/operators.h"
#include "operators/run.h"
#include "support/location.h"

namespace cfopt::translate {
namespace {

using forms::Expr;
using kernel::Type;

// For one loop of one sample. A GPU has far more samples in flight.
constexpr int64_t kRingBytesOnCpu = 256 << 10;
constexpr int64_t kRingBytesOnGpu = 8 << 10;
constexpr int64_t kShortestStretchOnCpu = 8, kShortestStretchOnGpu = 2;
constexpr int64_t kLongestStretch = 4096;
constexpr int64_t kMostTapeBytes = int64_t{2} << 30;  // With every checkpoint, though a short run touches few.

/// A tensor's stand-in, or one for a number.
at::Tensor modelOfVariable(const Value* variable) {
  if (isTensor(variable)) return standInFor(variable);
  const c10::TypeKind kind = variable->type()->kind();
  return at::empty({}, kind == c10::TypeKind::BoolType  ? at::kBool
                       : kind == c10::TypeKind::IntType ? at::kLong
                                                        : at::kDouble);
}

bool isWorthKeeping(const Node* node) {
  return has(node, kSlow) && node->outputs().size() == 1;
}

}  // namespace

Tape::Tape(Translator& translator, const Node* loop) : translator_(translator), code_(translator.code()), loop_(loop) {
  std::vector<const Value*> kept = loop->outputs().vec();
  for (const Node* node : loop->blocks()[0]->nodes()) {
    if (isWorthKeeping(node)) kept.push_back(node->output());
  }
  const auto [bytes, shortest] = translator.device().is_cpu() ? std::pair(kRingBytesOnCpu, kShortestStretchOnCpu)
                                                              : std::pair(kRingBytesOnGpu, kShortestStretchOnGpu);
  int64_t tripBytes = 1;
  for (const Value* value : kept) tripBytes += static_cast<int64_t>(modelOfVariable(value).nbytes());
  const uint64_t affordable = std::bit_floor<uint64_t>(std::clamp(bytes / tripBytes, shortest, kLongestStretch));
  const uint64_t most = std::max<int64_t>(torch::jit::constant_as<int64_t>(loop->input(0)).value_or(INT64_MAX), 1);
  stretch_ = static_cast<int64_t>(std::bit_ceil(std::min(most, affordable)));
  if (most > affordable) checkpointCount_ = std::bit_width((most - 1) / affordable) + 1;
  if ((stretch_ + checkpointCount_) * tripBytes > kMostTapeBytes)
    throw Refusal("its variables are large enough for ATen");
  ring_ = reserve(stretch_);
  for (const Value* value : kept | std::views::drop(ring_.size())) results_[value->node()] = reserve(stretch_, value);
  if (checkpointCount_ > 0) checkpoints_ = reserve(checkpointCount_);
}

forms::View Tape::reserve(int64_t count, const Value* typed) const {
  const at::Tensor model = modelOfVariable(typed);
  at::DimVector sizes{count};
  sizes.append(model.sizes().begin(), model.sizes().end());
  return code_.reserve(sizes, model.scalar_type());
}

Tape::Slots Tape::reserve(int64_t count) const {
  return c10::fmap(loop_->outputs(), [&](const Value* variable) { return reserve(count, variable); });
}

void Tape::store(const forms::View& slots, Expr slot, const IValue& value) const {
  code_.copy(slots.select(0, slot),
             value.isTensor() ? code_.locate(value.toTensor()) : forms::View::of(code_.number(value)));
}

IValue Tape::load(const forms::View& slots, Expr slot, const Value* typed) const {
  const forms::View kept = slots.select(0, slot);
  if (Translator::isScalar(typed)) return translator_.fromScalar(kept.load(), typed);
  const at::Tensor standIn = standInFor(typed);
  code_.copy(code_.adopt(standIn), kept);
  return standIn;
}

void Tape::store(const Slots& slots, Expr slot, const Stack& variables) const {
  for (size_t i = 0; i < slots.size(); ++i) store(slots[i], slot, variables[i]);
}

Stack Tape::load(const Slots& slots, Expr slot) const {
  return c10::fmap(loop_->outputs(),
                   [&](const Value* variable) { return load(slots[variable->offset()], slot, variable); });
}

Expr Tape::ringSlot(Expr trip) const {
  return trip.to(Type::I32) & (stretch_ - 1);
}

Expr Tape::checkpointSlot(Expr trip) const {
  const Expr number = trip >> std::countr_zero<uint64_t>(stretch_);
  const Expr exponent = (number & -number).to(Type::F64).bitcast() >> 52;  // 1023 for an odd number.
  return min(max(exponent.to(Type::I32) - 1022, 0), checkpointCount_ - 1);
}

void Tape::note(Expr trip, const Stack& variables) const {
  store(ring_, ringSlot(trip), variables);
  if (checkpointCount_ > 0)
    code_.when(ringSlot(trip) == 0, [&] { store(checkpoints_, checkpointSlot(trip), variables); });
}

void Tape::noteResult(Expr trip, const Node* node) const {
  if (keeps(node)) store(results_.at(node), ringSlot(trip), translator_.valueOf(node->output()));
}

void Tape::record() {
  const forms::View count = code_.reserve({}, at::kLong);
  code_.fill(count, 0);
  const auto watch = [&](Expr trip, const Stack& variables) {
    note(trip, variables);
    count.store({}, trip + 1);
  };
  translator_.translate(loop_, {watch, [&](Expr trip, const Node* node) { noteResult(trip, node); }});
  trips_ = isCounted(loop_) ? max(code_.number(translator_.valueOf(loop_->input(0))), 0) : count.load();
}

void Tape::refill(Expr end) const {
  const Expr start = end & (end - 1);
  Stack inputs = load(checkpoints_, checkpointSlot(start));
  inputs.insert(inputs.begin(), {forms::numberFrom(min(trips_, end) - start), true});
  const auto watch = [&](Expr trip, const Stack& variables) { note(trip, variables); };
  translator_.translateLoop(loop_, inputs,
                            {watch, [&](Expr trip, const Node* node) { noteResult(trip, node); }, start});
}

// Samples that run together go back in step, so that they use the same slot.
void Tape::rewind(c10::function_ref<void()> write) {
  const Expr longest = code_.wrap(code_.builder().highest(trips_.value()));
  const Expr always = code_.number(true);
  const Expr step = code_.beginLoop(longest, always, {})[0];
  const Expr trip = longest - 1 - step;
  if (checkpointCount_ > 0) code_.when((ringSlot(trip + 1) == 0) & (step > 0), [&] { refill(trip + 1); });
  code_.when(trips_.known() ? always : trip < trips_, [&] {
    Stack parameters = load(ring_, ringSlot(trip));
    parameters.insert(parameters.begin(), forms::numberFrom(max(trip, 0)));
    translator_.bind(loop_->blocks()[0], parameters);
    rewoundTo_ = trip;
    write();
  });
  code_.endLoop(always, {});
}

void Tape::restore(const Node* node) const {
  const Value* result = node->output();
  const IValue kept = load(results_.at(node), ringSlot(rewoundTo_), result);
  // A derivative may want the same number, as that of sin(x) does the cos(x) beside it.
  if (has(node, kElementwise) && Translator::isScalar(result)) {
    translator_.translate(node);
    code_.builder().equate(translator_.scalarOf(translator_.valueOf(result)).value(),
                           translator_.scalarOf(kept).value());
  }
  translator_.bind(result, kept);
}

std::string Tape::explanation() const {
  return c10::str("line ", locate(loop_).line, ": a tape of ", stretch_, " trips",
                  checkpointCount_ > 0 ? ", and checkpoints for a longer run\n" : "\n");
}

}  // namespace cfopt::translate

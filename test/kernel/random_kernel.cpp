#include "random_kernel.h"

#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <random>
#include <ranges>

#include "interpreter.h"
#include "kernel/print.h"

namespace cfopt::testing {
namespace {

using kernel::Block;
using kernel::Buffer;
using kernel::Op;
using kernel::Storage;
using kernel::Type;
using kernel::Value;
using Values = std::vector<Value>;

class Dice {
 public:
  explicit Dice(uint64_t seed) : engine_(seed) {}

  int below(size_t limit) { return static_cast<int>(engine_() % limit); }
  bool oneIn(int count) { return below(count) == 0; }
  template <class T>
  T among(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }

  Number number(Type type) {
    if (type == Type::Bool) return {below(2)};
    if (isFloat(type)) {
      const double extreme = among<double>({0.0, -0.0, INFINITY, -INFINITY, NAN, 1e-40, 3e9, -1e19, 65519.0, 1e300});
      const double real = oneIn(16) ? extreme : (below(2001) - 1000) / among({1.0, 7.0, 250.0, 500.0});
      return {0, type == Type::F32 ? static_cast<float>(real) : real};
    }
    const auto extreme = among<int64_t>({INT32_MIN, INT32_MAX, INT64_MIN, INT64_MAX, static_cast<int64_t>(engine_())});
    const int64_t integer = oneIn(16) ? extreme : below(24) - 4;
    return {type == Type::I32 ? static_cast<int32_t>(integer) : integer};
  }

 private:
  std::mt19937_64 engine_;
};

class Generator {
 public:
  explicit Generator(uint64_t seed) : dice_(seed), favourite_(dice_.among({Type::F32, Type::F64, Type::I64})) {}

  kernel::Kernel run() && {
    block_ = &kernel_.body;
    for (const auto role : {Buffer::Role::Input, Buffer::Role::Input, Buffer::Role::Shared, Buffer::Role::InOut}) {
      readable_.push_back(addBuffer(role, anyStorage()));
      for (int i = 0; i < 2; ++i) load(readable_.back());
    }
    const int updated = readable_.back();
    mayCheck_ = dice_.oneIn(3);
    statements(10 + dice_.below(14));
    mayCheck_ = false;
    for (int i = 0; i < 4; ++i) fill(addBuffer(Buffer::Role::Output, anyStorage()));
    for (const Value value : Values(scope_.end() - 6, scope_.end())) {
      const int output = addBuffer(Buffer::Role::Output, storageOf(kernel_.types[value]));
      add({Op::Store, {offsetIn(output), value}, {}, output});
    }
    writable_ = {updated};
    statements(3);
    store(updated, offsetIn(updated));
    return std::move(kernel_);
  }

 private:
  Type anyType() { return dice_.oneIn(2) ? favourite_ : static_cast<Type>(dice_.below(5)); }
  Storage anyStorage() { return dice_.oneIn(3) ? static_cast<Storage>(dice_.below(10)) : storageOf(anyType()); }

  int addBuffer(Buffer::Role role, Storage storage) {
    Buffer buffer{role, storage, dice_.among({1, 1, 1, 2, 3, 5, 8, 19, 40, 75})};
    if (role != Buffer::Role::Private && !dice_.oneIn(4)) buffer.sampleStride = buffer.size + (dice_.oneIn(6) ? 2 : 0);
    kernel_.buffers.push_back(buffer);
    return static_cast<int>(kernel_.buffers.size()) - 1;
  }

  Value newValue(Type type) {
    kernel_.types.push_back(type);
    return static_cast<Value>(kernel_.types.size()) - 1;
  }
  void add(kernel::Instruction instruction) {
    scope_.insert(scope_.end(), instruction.results.begin(), instruction.results.end());
    block_->instructions.push_back(std::move(instruction));
  }
  Value emit(Op op, Type type, Values operands, int64_t immediate = 0) {
    add({op, std::move(operands), {newValue(type)}, immediate});
    return scope_.back();
  }
  Value constant(Type type, Number number) {
    const Value value =
        emit(Op::Constant, type, {}, isFloat(type) ? std::bit_cast<int64_t>(number.real) : number.integer);
    scope_.pop_back();
    return value;
  }

  /// Favours recent values, so that most of the kernel is live.
  Value pick(Type type) {
    if (scope_.empty() || dice_.oneIn(9)) return constant(type, dice_.number(type));
    for (auto value = scope_.rbegin(); value != scope_.rend(); ++value) {
      if (kernel_.types[*value] == type && dice_.oneIn(3)) return *value;
    }
    return emit(Op::Cast, type, {scope_[dice_.below(scope_.size())]});
  }

  Value bounded(Type type, int64_t low, int64_t high) {
    if (dice_.oneIn(2))
      return emit(Op::Min, type, {emit(Op::Max, type, {pick(type), constant(type, {low})}), constant(type, {high})});
    const Value rest = emit(Op::Abs, type, {emit(Op::Rem, type, {pick(type), constant(type, {high - low + 1})})});
    return emit(Op::Add, type, {rest, constant(type, {low})});
  }

  Value withoutNaN(Type type) {
    const Value value = pick(type);
    return emit(Op::Select, type, {emit(Op::Eq, Type::Bool, {value, value}), value, constant(type, {0, 1})});
  }

  Value comparison() {
    const Type type = anyType();
    return emit(dice_.among({Op::Eq, Op::Ne, Op::Lt, Op::Lt, Op::Le}), Type::Bool, {pick(type), pick(type)});
  }
  Value condition() { return dice_.oneIn(2) ? comparison() : pick(Type::Bool); }

  Value arithmetic(Type type) {
    if (dice_.oneIn(5)) return emit(Op::Select, type, {condition(), pick(type), pick(type)});
    if (dice_.oneIn(8)) return emit(Op::Cast, type, {pick(anyType())});
    if (const Storage storage = anyStorage(); loadedType(storage) == type && storage != storageOf(type)) {
      return emit(Op::Narrow, type, {pick(type)}, static_cast<int64_t>(storage));
    }
    Op op = dice_.among({Op::Add, Op::Add, Op::Sub, Op::Mul, Op::Neg, Op::Abs, Op::Min, Op::Max, Op::Div, Op::Rem});
    if (type == Type::Bool) op = dice_.among({Op::And, Op::Or, Op::Xor, Op::Not, Op::Min, Op::Max});
    if (isInteger(type) && dice_.oneIn(3))
      op = dice_.among({Op::And, Op::Or, Op::Xor, Op::Not, Op::Shl, Op::Shr, Op::Bitcast});
    if (isFloat(type) && dice_.oneIn(4))
      op = dice_.among({Op::Fma, Op::Sqrt, Op::Floor, Op::Ceil, Op::Trunc, Op::RoundEven, Op::CopySign});
    if (op == Op::Bitcast) return emit(op, type, {withoutNaN(type == Type::I32 ? Type::F32 : Type::F64)});
    Values operands(arityOf(op));
    for (Value& operand : operands) operand = pick(type);
    if (op == Op::CopySign) operands[1] = withoutNaN(type);
    if (op == Op::Shl || op == Op::Shr) operands[1] = bounded(type, 0, type == Type::I32 ? 31 : 63);
    if (isInteger(type) && (op == Op::Div || op == Op::Rem))
      operands[1] = emit(Op::Or, type, {operands[1], constant(type, {1})});
    return emit(op, type, operands);
  }

  /// A multiple of the enclosing loop's index, plus a constant.
  Value affineOffset(int64_t size) {
    const auto [index, trips] = *index_;
    const Type type = dice_.among({Type::I32, Type::I64});
    const int64_t step = 2 * trips <= size ? dice_.among({1, 2, -1}) : dice_.among({1, 1, -1});
    const int64_t span = std::abs(step) * (trips - 1), start = dice_.below(size - span) + (step < 0 ? span : 0);
    const Value scaled = emit(Op::Mul, type, {emit(Op::Cast, type, {index}), constant(type, {step})});
    return emit(Op::Add, type, {scaled, constant(type, {start})});
  }

  Value offsetIn(int buffer) {
    const int64_t size = kernel_.buffers[buffer].size;
    if (index_ && index_->second < size && dice_.oneIn(3)) return affineOffset(size);
    if (index_ && index_->second <= size && !dice_.oneIn(4)) return index_->first;
    const Type type = dice_.among({Type::I32, Type::I64});
    return dice_.oneIn(4) ? bounded(type, 0, size - 1) : constant(type, {dice_.below(size)});
  }
  void load(int buffer) { emit(Op::Load, loadedType(kernel_.buffers[buffer].storage), {offsetIn(buffer)}, buffer); }
  void store(int buffer, Value offset) {
    add({Op::Store, {offset, arithmetic(loadedType(kernel_.buffers[buffer].storage))}, {}, buffer});
  }

  Block nested(Values parameters, const std::function<Values()>& contents) {
    Block block{.parameters = std::move(parameters)};
    const auto outer = std::tuple(block_, scope_, readable_, writable_, index_, depth_++);
    block_ = &block;
    scope_.insert(scope_.end(), block.parameters.begin(), block.parameters.end());
    block.yields = contents();
    std::tie(block_, scope_, readable_, writable_, index_, depth_) = outer;
    return block;
  }

  void fill(int buffer) {
    const int64_t size = kernel_.buffers[buffer].size;
    if (size <= 5 && !dice_.oneIn(4)) {
      for (int64_t offset = 0; offset < size; ++offset) store(buffer, constant(Type::I64, {offset}));
      return;
    }
    const Value index = newValue(Type::I64), always = constant(Type::Bool, {1});
    Block body = nested({index}, [&] {
      index_ = {index, size};
      load(readable_[dice_.oneIn(2) ? readable_.size() - 1 : dice_.below(readable_.size())]);
      store(buffer, index);
      return Values{always};
    });
    add({Op::Loop, {constant(Type::I64, {size}), always}, {}, 0, {std::move(body)}});
  }

  void branch() {
    kernel::Instruction instruction{Op::If, {condition()}};
    for (int i = dice_.below(4); i > 0; --i) instruction.results.push_back(newValue(anyType()));
    for (int side = 0; side < 2; ++side) {
      instruction.blocks.push_back(nested({}, [&] {
        statements(dice_.below(6));
        Values yields;
        for (const Value result : instruction.results) yields.push_back(pick(kernel_.types[result]));
        return yields;
      }));
    }
    add(std::move(instruction));
  }

  /// The first carry is a counter, which ends the loop if nothing else does.
  void loop() {
    const int most = 1 + dice_.below(depth_ == 0 ? 40 : 6), kind = dice_.below(3);
    const Type counter = dice_.among({Type::I32, Type::I64});
    const Value trips =
        kind == 0 ? bounded(Type::I64, -1, most) : constant(Type::I64, {kind == 1 ? most : kernel::kUnboundedTrips});
    const Value end = dice_.oneIn(2) ? bounded(counter, 0, most) : constant(counter, {most});
    const bool isPlain = kind != 2 && dice_.oneIn(3);
    const Value always = constant(Type::Bool, {1});
    kernel::Instruction instruction{Op::Loop,
                                    {trips, isPlain || dice_.oneIn(2) ? always : condition(), constant(counter, {0})}};
    for (int i = dice_.below(5); i > 0; --i) instruction.operands.push_back(pick(anyType()));
    Values parameters{newValue(Type::I64)};
    for (size_t i = 2; i < instruction.operands.size(); ++i) {
      parameters.push_back(newValue(kernel_.types[instruction.operands[i]]));
      instruction.results.push_back(newValue(kernel_.types[instruction.operands[i]]));
    }
    const auto measure = [&](Value value) {
      const Value real = emit(Op::Cast, Type::F32, {value});
      return emit(Op::Div, Type::F32, {real, emit(Op::Sqrt, Type::F32, {real})});
    };
    instruction.blocks.push_back(nested(parameters, [&] {
      if (kind != 2) index_ = {parameters[0], most};
      const bool repeatsWork = dice_.oneIn(3);
      if (repeatsWork) measure(parameters.back());
      statements(1 + dice_.below(6));
      const Value goesOn = isPlain || dice_.oneIn(3) ? always : emit(Op::Or, Type::Bool, {condition(), condition()});
      Values yields{goesOn, emit(Op::Add, counter, {parameters[1], constant(counter, {1 + dice_.below(2)})})};
      if (kind == 2) yields[0] = emit(Op::And, Type::Bool, {goesOn, emit(Op::Lt, Type::Bool, {yields[1], end})});
      for (size_t i = 2; i < parameters.size(); ++i) {
        const Type type = kernel_.types[parameters[i]];
        yields.push_back(type != Type::Bool && dice_.oneIn(2)
                             ? emit(dice_.among({Op::Add, Op::Mul}), type, {parameters[i], pick(type)})
                             : pick(type));
        if (dice_.oneIn(3))
          yields.back() = emit(Op::Select, type, {dice_.oneIn(2) ? goesOn : condition(), yields.back(), parameters[i]});
      }
      if (repeatsWork && !isPlain) {
        const Value isLow = emit(Op::Lt, Type::Bool, {measure(yields.back()), constant(Type::F32, {0, 3})});
        yields[0] = emit(Op::And, Type::Bool, {yields[0], isLow});
      }
      return yields;
    }));
    add(std::move(instruction));
  }

  /// Long enough to run its trips as lanes, if they turn out to be independent. Its carries are exact reductions.
  void elementLoop() {
    const int64_t trips = dice_.among({32, 33, 37, 64, 70});
    const Value always = constant(Type::Bool, {1});
    kernel::Instruction instruction{Op::Loop, {constant(Type::I64, {trips}), always}};
    Values parameters{newValue(Type::I64)};
    for (int i = dice_.below(3); i > 0; --i) {
      const Type type = dice_.among({Type::Bool, Type::I32, Type::I64});
      instruction.operands.push_back(pick(type));
      parameters.push_back(newValue(type));
      instruction.results.push_back(newValue(type));
    }
    instruction.blocks.push_back(nested({parameters[0]}, [&] {
      index_ = {parameters[0], trips};
      statements(2 + dice_.below(6));
      Values yields{always};
      for (const Value total : parameters | std::views::drop(1)) {
        const Type type = kernel_.types[total];
        const Op op = type == Type::Bool ? dice_.among({Op::And, Op::Or}) : dice_.among({Op::Add, Op::Min, Op::Max});
        yields.push_back(emit(op, type, {total, pick(type)}));
        if (!dice_.oneIn(8)) scope_.pop_back();
      }
      return yields;
    }));
    instruction.blocks[0].parameters = parameters;
    add(std::move(instruction));
  }

  void statements(int count) {
    for (int i = 0; i < count; ++i) {
      const int kind = dice_.below(20);
      if (kind < 4 && depth_ < 3) {
        kind < 2 ? branch() : loop();
      } else if (kind == 4 && depth_ < 3) {
        const int buffer = addBuffer(Buffer::Role::Private, storageOf(anyType()));
        fill(buffer);
        readable_.push_back(buffer);
        writable_.push_back(buffer);
      } else if (kind < 9) {
        load(readable_[dice_.oneIn(2) ? readable_.size() - 1 : dice_.below(readable_.size())]);
      } else if (kind < 12 && !writable_.empty()) {
        const int buffer = writable_[dice_.below(writable_.size())];
        store(buffer, offsetIn(buffer));
      } else if (kind == 13 && depth_ < 2) {
        elementLoop();
      } else if (kind == 12 && mayCheck_) {
        add({Op::Check, {emit(Op::Ne, Type::Bool, {pick(Type::I32), constant(Type::I32, {19})})}});
      } else {
        arithmetic(anyType());
      }
    }
  }

  Dice dice_;
  Type favourite_;
  kernel::Kernel kernel_;
  Block* block_ = nullptr;
  Values scope_;
  std::vector<int> readable_, writable_;
  std::optional<std::pair<Value, int64_t>> index_;  // Of an enclosing loop, with a bound.
  int depth_ = 0;
  bool mayCheck_ = false;
};

}  // namespace

kernel::Kernel randomKernel(uint64_t seed) {
  return Generator(seed).run();
}

Batch randomBatch(const kernel::Kernel& kernel, int64_t samples, uint64_t seed) {
  Dice dice(seed);
  Batch batch(kernel, samples);
  for (size_t i = 0; i < batch.buffers.size(); ++i) {
    const Storage storage = batch.buffers[i].storage;
    for (size_t byte = 0; byte < batch.bytes[i].size(); byte += bytesOf(storage)) {
      writeElement(storage, &batch.bytes[i][byte], dice.number(loadedType(storage)));
    }
  }
  return batch;
}

void expectAgreementOnRandomKernels(int count, const Runner& run) {
  uint64_t first = 0;
  if (const char* chosen = std::getenv("CFOPT_FUZZ")) {
    char separator = 0;
    std::istringstream(chosen) >> first >> separator >> count;
  }
  for (uint64_t seed = first; seed < first + count; ++seed) {
    SCOPED_TRACE("CFOPT_FUZZ=" + std::to_string(seed) + ":1");
    const kernel::Kernel kernel = randomKernel(seed);
    Batch expected = randomBatch(kernel, Dice(seed).among({1, 7, 64, 150, 211}), seed), actual = expected;
    const std::optional<int64_t> failed = interpret(kernel, expected);
    std::optional<int64_t> reported;
    ASSERT_NO_THROW(reported = run(kernel, actual, seed));
    ASSERT_EQ(reported, failed);
    ASSERT_EQ(firstDifference(expected, actual, failed), "") << (count == 1 ? print(kernel) : "");
  }
}

}  // namespace cfopt::testing

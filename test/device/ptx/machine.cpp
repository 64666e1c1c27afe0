#include "machine.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <map>
#include <set>
#include <span>
#include <stdexcept>
#include <unordered_map>
#include <utility>

namespace cfopt::testing::ptx {
namespace {

constexpr size_t kWarpSize = 32, kSectorBytes = 32;
constexpr char kUnwritten = 0x5a;

struct Thread {
  enum class State : uint8_t { Ready, WaitsForWarp, WaitsForBlock, Ended };

  int number;
  size_t next;
  std::vector<uint64_t> slots;
  std::vector<char> locals;
  std::vector<size_t> calls;  // Where each one that is under way stands.
  bool carry = false;
  State state = State::Ready;
  std::map<size_t, int> visits;  // Since the last barrier, of each instruction that touches global memory.
};

/// The latest to touch a place in one way.
struct Toucher {
  static constexpr int kSeveral = -1;
  int block = -1, thread = 0;
  int64_t interval = 0;  // Between barriers.
};

struct Place {
  Toucher reader, writer, atomic;
};

class Machine {
 public:
  Machine(const Program& program, const Locate& locate, Traffic* traffic)
      : program_(program), locate_(locate), traffic_(traffic), fixed_(program.fixed) {}

  void run(unsigned blocks, unsigned count, void* const* arguments) {
    for (const Variable& parameter : program_.entry.variables)
      std::memcpy(&fixed_[parameter.address - kFixed], *arguments++, parameter.bytes);
    for (block_ = 0; std::cmp_less(block_, blocks); ++block_) {
      shared_.assign(program_.sharedBytes, kUnwritten);
      sharedPlaces_.clear();
      std::vector<Thread> threads;
      for (int number = 0; std::cmp_less(number, count); ++number) {
        threads.push_back({number, program_.entry.start, program_.slots, std::vector(program_.localBytes, kUnwritten)});
        std::ranges::copy(std::array<int64_t, 4>{number, count, block_, blocks}, threads.back().slots.begin());
      }
      while (runToBarrier(threads)) {
      }
    }
  }

 private:
  using State = Thread::State;

  /// Gives whether any thread is left.
  bool runToBarrier(std::span<Thread> threads) {
    ++interval_;
    for (size_t first = 0; first < threads.size(); first += kWarpSize) {
      const std::span warp = threads.subspan(first, std::min(kWarpSize, threads.size() - first));
      const auto anyIs = [&](State state) { return std::ranges::count(warp, state, &Thread::state) > 0; };
      do {
        sectors_.clear();
        for (Thread& thread : warp) resume(thread);
        if (anyIs(State::WaitsForWarp) && anyIs(State::WaitsForBlock))
          throw std::runtime_error("a warp waits for threads that wait for their block");
      } while (anyIs(State::WaitsForWarp));
    }
    std::set<size_t> barriers;
    for (const Thread& thread : threads) barriers.insert(thread.state == State::Ended ? 0 : thread.next);
    if (barriers.size() > 1) throw std::runtime_error("the threads of a block do not all come to one barrier");
    return !barriers.contains(0);
  }

  void resume(Thread& thread) {
    if (thread.state == State::Ended) return;
    thread.visits.clear();
    for (thread.state = State::Ready; thread.state == State::Ready;) {
      const Instruction& in = program_.code.at(thread.next++);
      if (in.guard < 0 || ((thread.slots[in.guard] & 1) != 0) == in.runsIf) execute(in, thread);
    }
  }

  void execute(const Instruction& in, Thread& thread) {
    // clang-format off
    switch (in.opcode) {
      case Opcode::Bar: thread.state = in.has(kWarp) ? State::WaitsForWarp : State::WaitsForBlock; return;
      case Opcode::Bra: thread.next = thread.slots[in.operands[0]]; return;
      case Opcode::Exit: thread.state = State::Ended; return;
      case Opcode::Call: return call(in, thread);
      case Opcode::Ret: return giveBack(thread);
      case Opcode::Ld: case Opcode::St: case Opcode::Atom: return access(in, thread);
      default: break;
    }
    // clang-format on
    if (in.opcode == Opcode::Mov && in.operands.size() > 2) return repack(in, thread);
    std::array<uint64_t, 4> operands{};
    for (size_t i = 1; i < in.operands.size(); ++i) operands.at(i - 1) = thread.slots[in.operands[i]];
    if (in.rounding != FE_TONEAREST) std::fesetround(in.rounding);
    const uint64_t result = compute(in, in.opcode, operands.data(), thread.carry);
    if (in.rounding != FE_TONEAREST) std::fesetround(FE_TONEAREST);
    thread.slots[in.operands.at(0)] = result;
  }

  /// Splits a register into parts, or joins them.
  static void repack(const Instruction& in, Thread& thread) {
    const size_t parts = in.operands.size() - 1;
    const Type part{'b', in.types.at(0).bits / static_cast<int>(parts)};
    uint64_t whole = in.startsWithVector ? thread.slots[in.operands.back()] : 0;
    for (size_t i = 0; i < parts; ++i) {
      if (in.startsWithVector) thread.slots[in.operands[i]] = whole >> i * part.bits;
      if (!in.startsWithVector) whole |= part.integer(thread.slots[in.operands[i + 1]]) << i * part.bits;
    }
    if (!in.startsWithVector) thread.slots[in.operands[0]] = whole;
  }

  const Function& calleeOf(const Instruction& call, const Thread& thread) const {
    return program_.functions.at(thread.slots[call.operands[call.startsWithVector ? 1 : 0]]);
  }

  void call(const Instruction& in, Thread& thread) const {
    const Function& callee = calleeOf(in, thread);
    for (size_t i = callee.hasResult ? 1 : 0; i < callee.variables.size(); ++i) {
      const auto [address, bytes] = callee.variables[i];
      std::memcpy(&thread.locals[address - kLocal], &thread.locals[thread.slots[in.operands[i + 1]] - kLocal], bytes);
    }
    thread.calls.push_back(std::exchange(thread.next, callee.start));
  }

  void giveBack(Thread& thread) const {
    if (thread.calls.empty()) {
      thread.state = State::Ended;
      return;
    }
    thread.next = thread.calls.back();
    thread.calls.pop_back();
    const Instruction& call = program_.code[thread.next - 1];
    if (const Function& callee = calleeOf(call, thread); callee.hasResult) {
      const auto [address, bytes] = callee.variables[0];
      std::memcpy(&thread.locals[thread.slots[call.operands[0]] - kLocal], &thread.locals[address - kLocal], bytes);
    }
  }

  void access(const Instruction& in, Thread& thread) {
    const auto slot = [&](size_t i) -> uint64_t& { return thread.slots[in.operands.at(i)]; };
    const Type type = in.types.at(0);
    const size_t size = type.bits / 8, count = in.opcode == Opcode::Atom ? 1 : in.operands.size() - 2;
    const size_t base = in.opcode == Opcode::St ? 0 : count;
    const uint64_t address = slot(base) + slot(base + 1);
    char* bytes = locate(in, thread, address, size * count);
    if (traffic_ != nullptr && address >= kGlobal) measure(in, thread, address, size * count);
    for (size_t i = 0; i < count; ++i, bytes += size) {
      uint64_t old = 0;
      std::memcpy(&old, bytes, size);
      uint64_t value = in.opcode == Opcode::St ? slot(i + 2) : old;
      if (in.opcode == Opcode::Atom)
        value = compute(in, in.atomic, std::array<uint64_t, 4>{old, slot(3)}.data(), thread.carry);
      watch(in, thread, address + i * size, std::memcmp(bytes, &value, size) != 0);
      if (in.opcode != Opcode::Ld) std::memcpy(bytes, &value, size);
      if (in.opcode != Opcode::St) slot(i) = type.integer(old);
    }
  }

  char* locate(const Instruction& in, Thread& thread, uint64_t address, size_t size) {
    if (address % size != 0) throw std::runtime_error("misaligned address at " + in.text);
    for (const auto& [start, memory] : {std::pair(kFixed, &fixed_), {kShared, &shared_}, {kLocal, &thread.locals}}) {
      if (address >= start && address - start < memory->size()) return &(*memory)[address - start];
    }
    if (char* bytes = address >= kGlobal ? locate_(address, size) : nullptr) return bytes;
    throw std::runtime_error("an illegal memory access at " + in.text);
  }

  void measure(const Instruction& in, Thread& thread, uint64_t address, size_t size) {
    if (in.opcode == Opcode::Atom) {
      ++traffic_->atomics;
      return;
    }
    traffic_->bytes += static_cast<int64_t>(size);
    if (sectors_.emplace(thread.next, thread.visits[thread.next]++, address / kSectorBytes).second) ++traffic_->sectors;
  }

  /// Threads may all store one value to a place, and may poll global memory.
  void watch(const Instruction& in, const Thread& thread, uint64_t address, bool changes) {
    const bool isGlobal = address >= kGlobal;
    if (isGlobal ? in.has(kVolatile) : address < kShared || address >= kLocal) return;
    Place& place = (isGlobal ? globalPlaces_ : sharedPlaces_)[address];
    const auto isRival = [&](const Toucher& other) {
      return other.block >= 0 &&
             (other.block != block_ || (other.interval == interval_ && other.thread != thread.number));
    };
    const bool isLoad = in.opcode == Opcode::Ld, isAtomic = in.opcode == Opcode::Atom;
    if ((isRival(place.writer) && (in.opcode != Opcode::St || changes)) || (!isLoad && isRival(place.reader)) ||
        (!isAtomic && isRival(place.atomic)) || (in.has(kReadOnly) && place.writer.block >= 0)) {
      throw std::runtime_error("threads race at " + in.text);
    }
    Toucher& own = isLoad ? place.reader : isAtomic ? place.atomic : place.writer;
    own = {block_, isRival(own) && own.block == block_ ? Toucher::kSeveral : thread.number, interval_};
  }

  const Program& program_;
  const Locate& locate_;
  Traffic* traffic_;
  std::vector<char> fixed_, shared_;
  int block_ = 0;
  int64_t interval_ = 0;
  std::unordered_map<uint64_t, Place> globalPlaces_, sharedPlaces_;
  std::set<std::tuple<size_t, int, uint64_t>> sectors_;  // Of the warp: instruction, visit and sector.
};

}  // namespace

void launch(const Program& program, unsigned blocks, unsigned threads, void* const* arguments, const Locate& locate,
            Traffic* traffic) {
  Machine(program, locate, traffic).run(blocks, threads, arguments);
}

}  // namespace cfopt::testing::ptx

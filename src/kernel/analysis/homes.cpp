#include "kernel/analysis/homes.h"

#include <algorithm>
#include <utility>

namespace cfopt::kernel {
namespace {

constexpr int64_t kMostTracedSteps = 1 << 16;

/// Runs the offsets of a block's fixed loops, to see whether it writes each element of a buffer before reading it.
class Coverage {
 public:
  Coverage(const Kernel& kernel, const Definitions& definitions, int buffer)
      : types_(kernel.types), definitions_(definitions), buffer_(buffer), size_(kernel.buffers[buffer].size) {}

  bool writesBeforeReading(const Block& block) {
    return std::ranges::all_of(block.instructions, [&](const Instruction& instruction) { return trace(instruction); });
  }
  bool isComplete() const { return std::ssize(written_) == size_; }

 private:
  std::optional<uint64_t> offsetOf(Value value) {
    if (const auto index = indices_.find(value); index != indices_.end()) return index->second;
    if (const auto constant = definitions_.integerOf(value)) return *constant;
    if (const Instruction* cast = definitions_.as(Op::Cast, value)) {
      const auto source = offsetOf(cast->operands[0]);
      return source && *source <= INT32_MAX && isInteger(types_[value]) ? source : std::nullopt;
    }
    const Instruction* sum = definitions_.as(Op::Add, value);
    const Instruction* definition = sum != nullptr ? sum : definitions_.as(Op::Mul, value);
    if (definition == nullptr || ++steps_ > kMostTracedSteps) return std::nullopt;
    const auto a = offsetOf(definition->operands[0]), b = offsetOf(definition->operands[1]);
    if (!a || !b) return std::nullopt;
    return sum != nullptr ? *a + *b : *a * *b;
  }

  bool trace(const Instruction& instruction) {
    if (isComplete()) return true;
    if (isAccess(instruction) && bufferOf(instruction) == buffer_) {
      const auto offset = offsetOf(instruction.operands[0]);
      if (instruction.op == Op::Load) return offset && written_.contains(*offset);
      if (offset && *offset < static_cast<uint64_t>(size_)) written_.insert(*offset);
    }
    if (instruction.blocks.empty()) return true;
    const auto trips = definitions_.fixedTrips(instruction);
    if (!trips || !buffersUsed(instruction, Op::Store).contains(buffer_)) return traceUncertain(instruction);
    const Block& body = instruction.blocks[0];
    for (int64_t index = 0; index < *trips; ++index) {
      indices_[body.parameters[0]] = index;
      steps_ += std::ssize(body.instructions);
      if (steps_ > kMostTracedSteps || !writesBeforeReading(body)) return false;
    }
    return true;
  }

  /// After an If, only what both sides wrote counts; after a Loop that may not run, nothing does.
  bool traceUncertain(const Instruction& instruction) {
    const std::set<uint64_t> before = written_;
    if (!writesBeforeReading(instruction.blocks[0])) return false;
    const std::set<uint64_t> first = std::exchange(written_, before);
    if (instruction.op == Op::Loop) return true;
    if (!writesBeforeReading(instruction.blocks[1])) return false;
    std::erase_if(written_, [&](uint64_t offset) { return !first.contains(offset); });
    return true;
  }

  const std::vector<Type>& types_;
  const Definitions& definitions_;
  int buffer_;
  int64_t size_;
  std::set<uint64_t> written_;
  std::map<Value, uint64_t> indices_;
  int64_t steps_ = 0;
};

/// Shortens each buffer's entry in `common` to the blocks that lie around all of its accesses.
void findCommonBlocks(const Block& block, std::vector<const Block*>& path,
                      std::vector<std::vector<const Block*>>& common) {
  path.push_back(&block);
  for (const Instruction& instruction : block.instructions) {
    for (const Block& inner : instruction.blocks) findCommonBlocks(inner, path, common);
    if (!isAccess(instruction)) continue;
    std::vector<const Block*>& blocks = common[bufferOf(instruction)];
    if (blocks.empty()) blocks = path;
    blocks.erase(std::ranges::mismatch(blocks, path).in1, blocks.end());
  }
  path.pop_back();
}

}  // namespace

std::vector<const Block*> findHomes(const Kernel& kernel, const Definitions& definitions) {
  std::vector<std::vector<const Block*>> common(kernel.buffers.size());
  std::vector<const Block*> path, homes(kernel.buffers.size(), &kernel.body);
  findCommonBlocks(kernel.body, path, common);
  for (int number = 0; number < std::ssize(homes); ++number) {
    if (kernel.buffers[number].role != Buffer::Role::Private) continue;
    for (std::vector<const Block*>& blocks = common[number]; blocks.size() > 1; blocks.pop_back()) {
      if (!Coverage(kernel, definitions, number).writesBeforeReading(*blocks.back())) continue;
      homes[number] = blocks.back();
      break;
    }
  }
  return homes;
}

bool isFullyWritten(const Kernel& kernel, const Definitions& definitions, int buffer) {
  Coverage coverage(kernel, definitions, buffer);
  return coverage.writesBeforeReading(kernel.body) && coverage.isComplete();
}

}  // namespace cfopt::kernel

#include "kernel/analysis/uniformity.h"

#include <algorithm>

#include "kernel/analysis/homes.h"

namespace cfopt::kernel {

Uniformity::Uniformity(const Kernel& kernel, const Definitions& definitions, const Instruction* packedLoop)
    : kernel_(kernel),
      definitions_(definitions),
      packedLoop_(packedLoop),
      homes_(findHomes(kernel, definitions)),
      values_(kernel.types.size()) {
  for (const Buffer& buffer : kernel.buffers) {
    buffers_.push_back(buffer.role != Buffer::Role::Shared && buffer.role != Buffer::Role::Private);
  }
  if (packedLoop != nullptr) {
    for (const Value parameter : packedLoop->blocks[0].parameters) values_[parameter] = true;
    markRewrittenBuffers();
  }
  while (changed_) {
    changed_ = false;
    visit(kernel.body, {});
  }
}

// An element loop holds no loop, so one walk settles it. Its results are uniform again, and so is all memory.
Uniformity::Uniformity(const Kernel& kernel, const Definitions& definitions, const ElementLoops& loops)
    : kernel_(kernel),
      definitions_(definitions),
      packedLoop_(nullptr),
      homes_(kernel.buffers.size()),
      values_(kernel.types.size()),
      buffers_(kernel.buffers.size()) {
  for (const auto& [loop, elements] : loops) {
    for (const Value parameter : loop->blocks[0].parameters) values_[parameter] = true;
    markTrips(loop->blocks[0]);
  }
}

void Uniformity::markTrips(const Block& block) {
  for (const Instruction& instruction : block.instructions) {
    for (const Block& side : instruction.blocks) markTrips(side);
    for (size_t i = 0; i < instruction.results.size(); ++i) {
      const auto yieldVaries = [&](const Block& side) { return varies(side.yields[i]); };
      values_[instruction.results[i]] =
          anyVaries(instruction.operands) || std::ranges::any_of(instruction.blocks, yieldVaries);
    }
  }
}

// Lanes that come back from the queue need the contents from before the loop, which later stores would have replaced.
void Uniformity::markRewrittenBuffers() {
  std::set<int> writtenBefore;
  for (const Instruction& instruction : kernel_.body.instructions) {
    for (const int buffer : buffersUsed(instruction, Op::Store)) {
      if (&instruction < packedLoop_) writtenBefore.insert(buffer);
      mark(buffers_, buffer, &instruction >= packedLoop_ && writtenBefore.contains(buffer));
    }
  }
}

bool Uniformity::diverges(const Instruction& instruction) const {
  if (instruction.op != Op::Loop) return instruction.op == Op::If && varies(instruction.operands[0]);
  return &instruction == packedLoop_ || varies(instruction.operands[0]) || varies(instruction.operands[1]) ||
         varies(instruction.blocks[0].yields[0]);
}

bool Uniformity::isUniform(const Instruction& instruction) const {
  bool uniform = true;
  forEachWithin(instruction, [&](const Instruction& inner) {
    uniform &= !anyVaries(inner.operands) && !anyVaries(inner.results) && !diverges(inner) &&
               !(isAccess(inner) && bufferVaries(bufferOf(inner)));
  });
  return uniform;
}

void Uniformity::mark(std::vector<bool>& set, int64_t member, bool condition) {
  if (!condition || set[member]) return;
  set[member] = true;
  changed_ = true;
}

void Uniformity::visit(const Block& block, std::vector<const Block*> sinceDivergence) {
  sinceDivergence.push_back(&block);
  for (const Instruction& instruction : block.instructions) {
    const bool parts = diverges(instruction);
    for (const Block& inner : instruction.blocks) visit(inner, parts ? std::vector<const Block*>{} : sinceDivergence);
    const bool operandVaries = anyVaries(instruction.operands);
    if (instruction.op == Op::Store) {
      const bool masked = std::ranges::count(sinceDivergence, homeOf(bufferOf(instruction))) == 0;
      mark(buffers_, instruction.immediate, operandVaries || masked);
    }
    for (size_t i = 0; i < instruction.results.size() && instruction.op != Op::Highest; ++i) {
      bool resultVaries = operandVaries || (instruction.op == Op::Load && bufferVaries(bufferOf(instruction)));
      if (instruction.op == Op::If) {
        resultVaries = parts || varies(instruction.blocks[0].yields[i]) || varies(instruction.blocks[1].yields[i]);
      } else if (instruction.op == Op::Loop) {
        const Block& body = instruction.blocks[0];
        mark(values_, body.parameters[i + 1], varies(instruction.operands[i + 2]) || varies(body.yields[i + 1]));
        resultVaries = parts || varies(body.parameters[i + 1]);
      }
      mark(values_, instruction.results[i], resultVaries);
    }
  }
}

std::set<const Instruction*> Uniformity::findSetup() const {
  // A buffer belongs to the samples if they write it, or if they read it before the setup has done writing.
  std::set<int> ofSamples;
  while (true) {
    const size_t countBefore = ofSamples.size();
    std::set<const Instruction*> setup;
    std::set<int> readBySamples;
    bool afterCheck = false;
    for (const Instruction& instruction : kernel_.body.instructions) {
      const std::set<int> read = buffersUsed(instruction, Op::Load), written = buffersUsed(instruction, Op::Store);
      const bool checks = contains(instruction, Op::Check);
      bool early = !checks && isUniform(instruction);
      afterCheck |= checks;
      // A Check may be all that keeps a loop from being endless.
      forEachWithin(instruction, [&](const Instruction& inner) {
        early &= !afterCheck || inner.op != Op::Loop || definitions_.fixedTrips(inner).has_value();
      });
      early = early && std::ranges::all_of(freeValues(instruction),
                                           [&](Value value) { return setup.contains(definitions_.of(value)); });
      for (const int buffer : read) early &= !ofSamples.contains(buffer);
      for (const int buffer : written) early &= !ofSamples.contains(buffer) && !readBySamples.contains(buffer);
      if (early) {
        setup.insert(&instruction);
      } else {
        ofSamples.insert(written.begin(), written.end());
        readBySamples.insert(read.begin(), read.end());
      }
    }
    if (ofSamples.size() == countBefore) return setup;
  }
}

std::set<Value> setupResults(const Kernel& kernel, const std::set<const Instruction*>& setup) {
  std::set<Value> used, results;
  for (const Instruction& instruction : kernel.body.instructions) {
    if (!setup.contains(&instruction)) used.merge(freeValues(instruction));
  }
  for (const Instruction* instruction : setup) {
    for (const Value result : instruction->results) {
      if (used.contains(result) && instruction->op != Op::Constant) results.insert(result);
    }
  }
  return results;
}

}  // namespace cfopt::kernel

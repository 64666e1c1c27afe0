// The cost model of the CPU back end: it decides everything before any LLVM IR is made.
#pragma once

#include <optional>
#include <string>

#include "codegen/cpu.h"
#include "kernel/ir.h"

namespace cfopt::codegen {

struct VectorUnit {
  std::string cpu;
  int bytes;
  bool hasAvx2, isAvx512;
};

/// How samples, or the elements of one, lie in registers.
struct Shape {
  int laneBits = 32;      // Of the type that fills a register. The other width takes two, or half of one.
  int partLanes = 1;      // The lanes of one vector.
  int parts = 1;          // The vectors that run interleaved.
  bool bitMasks = false;  // Masks are vectors of i1, not of integers as wide as a lane.
  bool hasAvx2 = false;
  bool spreadsElements = false;  // The lanes are trips of one sample's element loops.

  int lanes() const { return partLanes * parts; }
  int samples() const { return spreadsElements ? 1 : lanes(); }
  bool holdsOneSample() const { return samples() == 1; }
  bool isScalar() const { return lanes() == 1; }
};

struct Plan {
  kernel::Kernel kernel;  // Optimised, and with its math spelled out.
  Shape shape;
  /// Which of the top-level loops has its lanes refilled.
  std::optional<int> packedLoop;
  /// The trips of dead lanes that are worth as much as one refill.
  int64_t toleratedWaste = 0;
  /// The parts alternate instruction by instruction, whereas LLVM would finish one before the next.
  bool keepsOrder = false;
  CpuTraits traits;
  std::string explanation;
};

Plan planForCpu(const kernel::Kernel& kernel, const VectorUnit& unit, const CpuOptions& options);

}  // namespace cfopt::codegen

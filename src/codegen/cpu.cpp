#include "codegen/cpu.h"

#include "cfopt/error.h"

namespace cfopt::codegen {

std::shared_ptr<const CpuKernel> compileForCpu(const kernel::Kernel&, const CpuOptions&) {
  throw Error("the CPU back end is not written yet");
}

std::string emitForCpu(const kernel::Kernel&, CpuFormat, const std::string&, const CpuOptions&) {
  throw Error("the CPU back end is not written yet");
}

std::string emitCHeader(const kernel::Kernel&, const std::string&) {
  throw Error("the CPU back end is not written yet");
}

}  // namespace cfopt::codegen

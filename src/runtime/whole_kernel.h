#pragma once

#include "cfopt/vmap.h"
#include "kernel/ir.h"

namespace cfopt {

/// The one kernel that runs a method of `module` on batches like `arguments`, which is what `cf-opt emit` writes out.
/// The module's tensors are parameters of the kernel too, after the arguments. Throws Error, naming operator and line,
/// if the method is not one kernel.
kernel::Kernel wholeKernel(const torch::jit::Module& module, const std::string& method,
                           std::vector<c10::IValue> arguments, const BatchDims& inDims,
                           c10::DeviceType device = c10::kCPU);

/// Its backward kernel, for every float tensor. After those of wholeKernel's inputs, it takes each result's gradient.
kernel::Kernel wholeBackwardKernel(const torch::jit::Module& module, const std::string& method,
                                   std::vector<c10::IValue> arguments, const BatchDims& inDims, c10::DeviceType device);

/// The typed graph as text: the one that the kernel is made of, or if there is none, the one that is run in steps.
std::string typedGraphText(const torch::jit::Module& module, const std::string& method,
                           std::vector<c10::IValue> arguments, const BatchDims& inDims,
                           c10::DeviceType device = c10::kCPU);

}  // namespace cfopt

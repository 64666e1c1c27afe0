#pragma once

#include <filesystem>

#include "runtime/launcher.h"
#include "support/jit.h"

namespace cfopt {

/// Runs on the tensors' device, on PyTorch's current stream there.
std::unique_ptr<Launcher> makeCudaLauncher(const kernel::Kernel& kernel, bool fastmath);

/// Runs the CUDA back end's code on CPU tensors. It is slow, and meant for tests.
std::unique_ptr<Launcher> makeSimulatedCudaLauncher(const kernel::Kernel& kernel, bool fastmath);

/// Whether a CUDA graph records the current stream there, so that nothing can be read of what a launch gives.
bool isCapturing(c10::Device device);
/// Throws Error if so.
void requireNoCapture(c10::Device device, const char* reasonToWait);

/// The folders of NVIDIA's and Triton's Python packages, which may lie beside torch.
std::vector<std::filesystem::path> toolkitsBesideTorch();

}  // namespace cfopt

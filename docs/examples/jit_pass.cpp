// Loads a TorchScript file, registers cf-opt's pipeline as a JIT pass, and runs the model on a few numbers.
//
//   jit_pass_example MODEL.pt 2 -3
#include <cfopt/archive.h>
#include <cfopt/jit_pass.h>
#include <torch/csrc/jit/runtime/graph_executor.h>

#include <iostream>

int main(int argc, char** argv) try {
  if (argc < 3) throw std::invalid_argument("usage: jit_pass_example MODEL.pt NUMBER...");
  torch::jit::Module model = cfopt::loadArchive(argv[1]).module;
  const cfopt::JitPass pass;
  for (int i = 2; i < argc; ++i) {
    const at::Tensor result = model.forward({at::scalar_tensor(std::stod(argv[i]))}).toTensor();
    std::cout << "f(" << argv[i] << ") = " << result.item<double>() << '\n';
  }
  std::cout << "The executor ran:\n" << *torch::jit::lastExecutedOptimizedGraph();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}

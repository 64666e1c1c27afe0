// The parameters, buffers and constants of a program, as attributes of a module and its submodules.
#pragma once

#include "archive/exported/format.h"
#include "archive/exported/program.h"
#include "passes/support/emitter.h"

namespace cfopt::exported {

class Weights {
 public:
  Weights(ZipReader& zip, const std::string& programName, const ReadStorage& readStorage);

  /// Gives `root` the tensor that an input spec of this kind names, and reads it from the graph's first input.
  Value* add(const Emitter& emit, const torch::jit::Module& root, const std::string& kind, const Json& spec);

 private:
  at::Tensor tensorNamed(const std::string& name);

  ZipReader& zip_;
  const ReadStorage& readStorage_;
  std::map<std::string, Json> tables_;            // By folder.
  std::map<std::string, c10::Storage> storages_;  // By record.
  std::map<std::string, at::Tensor> tensors_;     // By record and layout, so that tied weights are one tensor.
};

/// A module with no tensors, whose type is new to `unit`.
torch::jit::Module emptyModule(const std::shared_ptr<torch::jit::CompilationUnit>& unit);

}  // namespace cfopt::exported

// Functions that cf-opt writes in TorchScript. In their source `~` binds more loosely than `&`, unlike in Python.
#pragma once

#include <torch/csrc/jit/api/compilation_unit.h>

#include <mutex>

namespace cfopt {

inline constexpr const char* kHelperNamespace = "__torch__.cfopt";

/// Compiles each function when it is first asked for. Never destroy one: graphs point at its functions.
class ScriptLibrary {
 public:
  using Lookup = torch::jit::Function* (*)(const std::string& name);

  /// A name that `source` does not define is looked up in `base`. `mark` sees each new node.
  explicit ScriptLibrary(std::string source, Lookup base = nullptr, void (*mark)(torch::jit::Node*) = nullptr)
      : source_(std::move(source)), base_(base), mark_(mark) {}

  /// Null if there is none.
  torch::jit::Function* find(const std::string& name);

 private:
  std::string source_;
  Lookup base_;
  void (*mark_)(torch::jit::Node*);
  std::recursive_mutex mutex_;
  torch::jit::CompilationUnit unit_;
};

}  // namespace cfopt

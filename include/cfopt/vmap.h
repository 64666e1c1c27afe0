#pragma once

#include <torch/csrc/jit/api/module.h>

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cfopt/error.h"

namespace cfopt {

/// Which dimension of each tensor is the batch's, as torch.vmap's `in_dims` and `out_dims`.
struct BatchDims {
  /// For all tensors below this place. Without a dimension they are shared by the samples.
  BatchDims(std::optional<int64_t> dim = 0) : dim(dim) {}
  BatchDims(int64_t dim) : dim(dim) {}
  BatchDims(std::nullopt_t) {}
  /// One for each argument, or for each element of a tuple, list or dict.
  static BatchDims each(std::vector<BatchDims> elements);

  std::optional<int64_t> dim;
  std::optional<std::vector<BatchDims>> elements;
};

/// As torch.vmap's argument of that name.
enum class Randomness : uint8_t { Error, Different, Same };

struct CompileOptions {
  std::string method = "forward";  // Of a module.
  bool fullkernel = false;         // Throw NotOneKernel, naming operator and line, rather than leave the kernel.
  bool fastmath = false;           // Let kernels fuse and reassociate arithmetic.
  /// Asked now and then during a long call, on the calling thread. True ends the call with Interrupted.
  std::function<bool()> interrupted;
};

struct VmapOptions : CompileOptions {
  BatchDims inDims;  // For the positional arguments. Numbers, keyword arguments and defaults are always shared.
  BatchDims outDims;
  Randomness randomness = Randomness::Error;
  /// If it is given, a result may differ between samples in the size of one dimension, `dim`. It gets those tensors end
  /// to end along `dim`, and where each starts and the last ends. The call gives what it makes of them.
  std::function<at::Tensor(const at::Tensor& values, const at::Tensor& offsets, int64_t dim)> makeRagged;
};

/// With `fullkernel`: a part of the program would have to run outside generated code.
class NotOneKernel : public Error {
 public:
  using Error::Error;
};

class Interrupted : public std::runtime_error {
 public:
  Interrupted() : std::runtime_error("the call was interrupted") {}
};

/// A function that compiles itself for each new combination of dtypes and per-sample shapes. Copies share their
/// kernels, and several threads may call one at once.
class Compiled {
 public:
  class Dispatcher;
  explicit Compiled(std::shared_ptr<Dispatcher> dispatcher) : dispatcher_(std::move(dispatcher)) {}

  /// The program's own errors come through as they are, with the number of the sample added.
  c10::IValue operator()(std::vector<c10::IValue> arguments, const torch::jit::Kwargs& keywords = {}) const;

  /// The program's parameters, without `self`.
  const c10::FunctionSchema& schema() const;

  /// What ran where in the latest call, and why.
  std::string explain() const;

 private:
  std::shared_ptr<Dispatcher> dispatcher_;
};

/// The program for a batch, as if it ran on one sample after another. It reads the module's state at each call.
Compiled vmap(const torch::jit::Module& module, const VmapOptions& options = {});
/// The compilation unit of `function` must outlive the result.
Compiled vmap(torch::jit::Function& function, const VmapOptions& options = {});

/// The program for one sample. It shares and updates the module's state.
Compiled compile(const torch::jit::Module& module, const CompileOptions& options = {});
Compiled compile(torch::jit::Function& function, const CompileOptions& options = {});

}  // namespace cfopt

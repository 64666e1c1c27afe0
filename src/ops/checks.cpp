// cf::check, cf::size and cf::fix_shape: small operators that a tracer records where it would otherwise decide.
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/jit/runtime/jit_exception.h>
#include <torch/library.h>

#include <sstream>

#include "passes/helpers/helpers.h"

namespace cfopt {
namespace {

void checkKernel(const at::Tensor& ok, std::string_view message, at::TensorList values, std::string_view kind) {
  if (ok.item<bool>()) return;
  std::string text(message);
  size_t position = 0;
  for (const at::Tensor& value : values) {
    if ((position = text.find("{}", position)) == std::string::npos) break;
    text.replace(position, 2, c10::str(IValue(value.item())));
  }
  TORCH_CHECK(!kind.empty(), text);
  throw torch::jit::JITException(std::string(kind) + ": " + text, std::string(kind), text);
}

void skipCheck(const at::Tensor& /*ok*/, std::string_view /*message*/, at::TensorList /*values*/, std::string_view /*kind*/) {}

void checkBatch(const c10::OperatorHandle& /*op*/, torch::jit::Stack* stack) {
  findHelper("check").function->run(*stack);
  stack->pop_back();
}

at::Tensor sizeKernel(const at::Tensor& tensor, int64_t dim) {
  return at::full({}, tensor.sym_size(dim), at::TensorOptions(at::kLong).device(tensor.device()));
}

void fixShapeKernel(const at::Tensor& tensor, at::IntArrayRef sizes, std::string_view message) {
  TORCH_CHECK(tensor.sizes() == sizes, message, " (traced with ", sizes, ", now ", tensor.sizes(), ")");
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(cf, library) {
  // Without results, they would be deleted unless taken to have effects.
  constexpr auto kHasEffects = c10::AliasAnalysisKind::CONSERVATIVE;
  library.def(torch::schema("check(Tensor ok, str message, Tensor[] values, str kind='') -> ()", kHasEffects));
  library.def(torch::schema("fix_shape(Tensor tensor, int[] sizes, str message) -> ()", kHasEffects));
  library.def("size(Tensor tensor, int dim) -> Tensor");

  library.impl("check", c10::DispatchKey::CompositeExplicitAutograd, checkKernel);
  library.impl("check", c10::DispatchKey::Meta, skipCheck);
  library.impl("check", c10::DispatchKey::FuncTorchBatched, torch::CppFunction::makeFromBoxedFunction<checkBatch>());
  for (const auto key : {c10::DispatchKey::CompositeExplicitAutograd, c10::DispatchKey::FuncTorchBatched}) {
    library.impl("size", key, sizeKernel);
    library.impl("fix_shape", key, fixShapeKernel);
  }
  for (const char* name : {"check", "size", "fix_shape"}) {
    library.impl(name, c10::DispatchKey::Autograd, torch::CppFunction::makeFallthrough());
  }
}

}  // namespace cfopt

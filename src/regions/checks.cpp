// Small operators that a tracer records where it would otherwise decide once and for all.
#include <c10/core/impl/TorchDispatchModeTLS.h>
#include <torch/csrc/jit/runtime/jit_exception.h>
#include <torch/library.h>

#include "passes/helpers/helpers.h"
#include "support/absent.h"

namespace cfopt {
namespace {

void checkKernel(const at::Tensor& ok, std::string_view message, at::TensorList values, std::string_view kind) {
  if (ok.item<bool>()) return;
  std::string text(message);
  size_t position = 0;
  for (const at::Tensor& value : values) {
    position = text.find("{}", position);
    if (position == std::string::npos) break;
    text.replace(position, 2, c10::str(IValue(value.item())));
  }
  TORCH_CHECK(!kind.empty(), text);
  throw torch::jit::JITException(text, std::string(kind), text);
}

void skipCheck(const at::Tensor& /*ok*/, std::string_view /*message*/, at::TensorList /*values*/,
               std::string_view /*kind*/) {}

void checkBatch(const c10::OperatorHandle& /*op*/, torch::jit::Stack* stack) {
  findHelper("check").function->run(*stack);
  stack->pop_back();
}

at::Tensor sizeKernel(const at::Tensor& tensor, int64_t dim) {
  return at::full({}, tensor.sym_size(dim), at::TensorOptions(at::kLong).device(tensor.device()));
}

void checkShapeKernel(const at::Tensor& tensor, at::IntArrayRef sizes, at::ScalarType dtype, std::string_view message) {
  TORCH_CHECK(isAbsent(tensor) || (tensor.sizes() == sizes && tensor.scalar_type() == dtype), message, " (traced with ",
              dtype, sizes, ", now ", tensor.scalar_type(), tensor.sizes(), ")");
}

void fixShapeKernel(const at::Tensor& tensor, std::string_view message) {
  static const auto checkShape =
      c10::Dispatcher::singleton().findSchemaOrThrow("cf::check_shape", "").typed<decltype(checkShapeKernel)>();
  const bool isTraced = c10::impl::TorchDispatchModeTLS::get_mode(c10::impl::TorchDispatchModeKey::PROXY).has_value();
  if (isTraced && !isAbsent(tensor)) checkShape.call(tensor, tensor.sizes(), tensor.scalar_type(), message);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(cf, library) {
  using c10::DispatchKey;
  // Unless taken to have effects, they would be deleted or folded into constants.
  constexpr auto kHasEffects = c10::AliasAnalysisKind::CONSERVATIVE;
  library.def(torch::schema("check(Tensor ok, str message, Tensor[] values, str kind='') -> ()", kHasEffects));
  library.def(torch::schema("fix_shape(Tensor tensor, str message) -> ()", kHasEffects), fixShapeKernel);
  library.def(
      torch::schema("check_shape(Tensor tensor, int[] sizes, ScalarType dtype, str message) -> ()", kHasEffects));
  library.def("size(Tensor tensor, int dim) -> Tensor");
  library.def(torch::schema("absent() -> Tensor", kHasEffects), absentTensor);

  library.impl("check", DispatchKey::CompositeExplicitAutograd, checkKernel);
  library.impl("check", DispatchKey::Meta, skipCheck);
  library.impl("check", DispatchKey::FuncTorchBatched, torch::CppFunction::makeFromBoxedFunction<checkBatch>());
  library.impl("fix_shape", DispatchKey::FuncTorchBatched, fixShapeKernel);
  for (const auto key : {DispatchKey::CompositeExplicitAutograd, DispatchKey::FuncTorchBatched}) {
    library.impl("size", key, sizeKernel);
    library.impl("check_shape", key, checkShapeKernel);
  }
  for (const char* name : {"check", "size", "check_shape"}) {
    library.impl(name, DispatchKey::Autograd, torch::CppFunction::makeFallthrough());
  }
}

}  // namespace cfopt

// Ctrl-C, for code that runs without Python's global lock.
#include <ATen/ops/_is_any_true_ops.h>
#include <torch/csrc/jit/runtime/interpreter.h>
#include <torch/library.h>

#include "python/bindings/bindings.h"
#include "runtime/process.h"

namespace cfopt::python {
namespace {

/// While one is on its way, TorchScript's interpreter passes errors on as they are, rather than as RuntimeErrors.
class SignalError : public py::error_already_set, public Signalled {
  struct Passage {
    bool before = std::exchange(FLAGS_torch_jit_enable_rethrow_caught_exception, true);
    ~Passage() { FLAGS_torch_jit_enable_rethrow_caught_exception = before; }
  };
  std::shared_ptr<Passage> passage_ = std::make_shared<Passage>();
};

/// Each trip of a lowered loop asks this, and a lowered model must hold stock operators alone.
at::Tensor isAnyTrue(c10::DispatchKeySet keys, const at::Tensor& mask) {
  static const std::function<bool()> question = hasPendingSignal;
  if (!hasInterruptScope() && Py_IsInitialized() != 0 && PyGILState_GetThisThreadState() != nullptr) {
    if (const InterruptScope scope(question); isInterrupted()) {
      const py::gil_scoped_acquire gil;
      throw SignalError();
    }
  }
  const c10::DispatchKeySet later(c10::DispatchKeySet::FULL_AFTER, c10::DispatchKey::BackendSelect);
  return at::_ops::_is_any_true::redispatch(keys & later, mask);
}

TORCH_LIBRARY_IMPL(aten, BackendSelect, library) {
  library.impl("_is_any_true", isAnyTrue);
}

}  // namespace

bool hasPendingSignal() {
  const py::gil_scoped_acquire gil;
  return PyErr_CheckSignals() != 0;
}

}  // namespace cfopt::python

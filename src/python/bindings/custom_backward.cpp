// Lets specialising ask _capture/captured_backward.py for the backward of a custom autograd.Function.
#include "specialise/custom_backward.h"

#include <sys/syscall.h>
#include <torch/csrc/jit/python/pybind_utils.h>
#include <unistd.h>

#include "passes/pipeline.h"
#include "python/bindings/bindings.h"
#include "runtime/autograd_node.h"
#include "support/refusal.h"

namespace cfopt::python {
namespace {

/// Whoever drops it may hold a lock that a thread with the GIL waits for, so Python lets go of the object later.
std::shared_ptr<PyObject> sharedWithoutGil(py::object object) {
  constexpr auto kRelease = [](void* held) {
    Py_DECREF(static_cast<PyObject*>(held));
    return 0;
  };
  return {object.release().ptr(), [=](PyObject* held) {
            if (Py_IsInitialized() != 0) Py_AddPendingCall(kRelease, held);
          }};
}

CustomBackward captureBackward(const Stack& arguments) {
  const py::gil_scoped_acquire gil;
  const py::object captured = py::module_::import("cfopt._capture.captured_backward")
                                  .attr("capture")(*py::cast(c10::fmap(arguments, torch::jit::toPyObject)));
  if (py::isinstance<py::str>(captured)) throw Refusal(captured.cast<std::string>());
  return {normalisedGraph(*captured.attr("function").cast<torch::jit::StrongFunctionPtr>().function_),
          captured.attr("operands").cast<std::vector<size_t>>(),
          captured.attr("gradients").cast<std::vector<std::optional<size_t>>>(), [held = sharedWithoutGil(captured)] {
            const py::gil_scoped_acquire again;
            return py::handle(held.get()).attr("is_current")().cast<bool>();
          }};
}

}  // namespace

void connectCustomBackward() {
  setBackwardCapturer(captureBackward);
  // Only the main thread gets signals, whose error must stay.
  setErrorClearer([] {
    if (::syscall(SYS_gettid) == ::getpid()) return;
    const py::gil_scoped_acquire gil;
    PyErr_Clear();
  });
}

}  // namespace cfopt::python

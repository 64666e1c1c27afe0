// Checks, before each call of captured Python, that all it read is still as it was.
//
// A guard is a list of steps over registers. Register 0 holds the call's arguments and register 1 its keywords. Step i
// owns register i + 2: a load fills it, and a check leaves it empty. _capture/inputs.py writes the steps.
#include <ATen/functorch/BatchedTensorImpl.h>
#include <ATen/functorch/TensorWrapper.h>
#include <pybind11/stl.h>
#include <torch/csrc/autograd/python_variable.h>

#include <bit>

#include "python/bindings/bindings.h"

namespace cfopt::python {
namespace {

enum class Action : uint8_t {
  // Loads. What does not exist is the guard's `absent`.
  Constant,
  Item,
  Index,
  Cell,
  Attribute,
  ClassAttribute,
  Call,
  // Checks
  Is,
  Equals,
  HasType,
  HasLength,
  HasKeys,
  Same,
  Distinct,
  LikeTensor,
};

/// At any level of torch.func, whose wrappers answer for their own alone.
bool needsGradient(const at::Tensor& tensor) {
  if (tensor.requires_grad()) return true;
  if (const auto* batched = at::functorch::maybeGetBatchedImpl(tensor)) return needsGradient(batched->value());
  const auto* wrapper = at::functorch::maybeGetTensorWrapper(tensor);
  return wrapper != nullptr && needsGradient(wrapper->value());
}

/// What capture assumed of a tensor. It does not count the dimension of a batch.
struct TensorForm {
  TensorForm(const at::Tensor& tensor, std::optional<int64_t> batchDim, bool withStrides)
      : dtype(tensor.scalar_type()),
        device(tensor.device()),
        layout(tensor.layout()),
        requiresGrad(needsGradient(tensor)),
        batchDim(batchDim),
        sizes(fixed(tensor.sym_sizes())) {
    if (withStrides) strides = fixed(tensor.sym_strides());
  }

  bool fits(const at::Tensor& tensor) const {
    return tensor.scalar_type() == dtype && tensor.device() == device && tensor.layout() == layout &&
           needsGradient(tensor) == requiresGrad && !tensor.is_nested() && agree(tensor.sym_sizes(), sizes) &&
           (!strides || agree(tensor.sym_strides(), *strides));
  }

  /// A tracer may keep the size of the batch symbolic, and no other.
  std::vector<int64_t> fixed(c10::SymIntArrayRef numbers) const {
    std::vector<int64_t> values(numbers.size());
    for (int64_t dim = 0; dim < std::ssize(numbers); ++dim) {
      if (dim != batchDim) values[dim] = numbers[dim].guard_int(__FILE__, __LINE__);
    }
    return values;
  }

  bool agree(c10::SymIntArrayRef now, at::IntArrayRef then) const {
    if (now.size() != then.size()) return false;
    for (int64_t dim = 0; dim < std::ssize(now); ++dim) {
      if (dim != batchDim && now[dim] != then[dim]) return false;
    }
    return true;
  }

  at::ScalarType dtype;
  c10::Device device;
  c10::Layout layout;
  bool requiresGrad;
  std::optional<int64_t> batchDim;
  std::vector<int64_t> sizes;
  std::optional<std::vector<int64_t>> strides;
};

/// Unlike `==`, it tells 1 from True and 0.0 from -0.0, and takes NaN for itself.
bool areEqual(PyObject* a, PyObject* b) {
  if (a == b) return true;
  if (Py_TYPE(a) != Py_TYPE(b)) return false;
  if (PyFloat_Check(a))
    return std::bit_cast<uint64_t>(PyFloat_AS_DOUBLE(a)) == std::bit_cast<uint64_t>(PyFloat_AS_DOUBLE(b));
  return py::handle(a).equal(py::handle(b));
}

bool hasKeys(PyObject* container, PyObject* keys) {
  const Py_ssize_t count = PyTuple_GET_SIZE(keys);
  if ((PyDict_Check(container) ? PyDict_Size(container) : PyObject_Size(container)) != count) return false;
  if (count == 0) return true;
  Py_ssize_t position = 0;
  for (const py::handle key : py::handle(container)) {
    if (position == count || !areEqual(key.ptr(), PyTuple_GET_ITEM(keys, position))) return false;
    ++position;
  }
  return true;
}

Py_ssize_t lengthOf(PyObject* sequence) {
  if (PyList_Check(sequence)) return PyList_GET_SIZE(sequence);
  return PyTuple_Check(sequence) ? PyTuple_GET_SIZE(sequence) : PyObject_Size(sequence);
}

class Guard {
 public:
  using Given = std::tuple<Action, size_t, py::object>;

  Guard(const std::vector<Given>& steps, std::vector<size_t> wanted, py::object absent)
      : wanted_(std::move(wanted)), absent_(std::move(absent)) {
    for (const auto& [action, source, operand] : steps) {
      const bool takesNumber = action == Action::Index || action == Action::HasLength || action == Action::Same ||
                               action == Action::Distinct;
      steps_.push_back({action, source, operand, takesNumber ? operand.cast<Py_ssize_t>() : 0,
                        action == Action::LikeTensor ? operand.cast<const TensorForm*>() : nullptr});
    }
  }

  /// The wanted registers, or None if a check fails.
  py::object check(const py::tuple& arguments, const py::dict& keywords) const {
    Registers registers = firstRegisters(arguments, keywords);
    for (const Step& step : steps_) {
      if (!run(step, registers)) return py::none();
    }
    py::tuple found(wanted_.size());
    for (size_t i = 0; i < wanted_.size(); ++i) found[i] = registers[wanted_[i]];
    return found;
  }

  /// The checks that fail, each with what it found. It goes on past a changed value, on which no load depends.
  std::vector<std::pair<size_t, py::object>> failures(const py::tuple& arguments, const py::dict& keywords) const {
    Registers registers = firstRegisters(arguments, keywords);
    std::vector<std::pair<size_t, py::object>> found;
    for (const Step& step : steps_) {
      if (run(step, registers)) continue;
      found.emplace_back(&step - steps_.data(), registers[step.source]);
      if (step.action != Action::Equals) break;
    }
    return found;
  }

 private:
  struct Step {
    Action action;
    size_t source;
    py::object operand;
    Py_ssize_t number;
    const TensorForm* form;  // Kept alive by `operand`.
  };

  /// They own what they hold: a load may run Python, during which another thread may drop what an earlier one found.
  using Registers = std::vector<py::object>;

  Registers firstRegisters(const py::tuple& arguments, const py::dict& keywords) const {
    Registers registers;
    registers.reserve(steps_.size() + 2);
    registers.insert(registers.end(), {arguments, keywords});
    return registers;
  }

  bool run(const Step& step, Registers& registers) const {
    PyObject* source = registers[step.source].ptr();
    if (step.action >= Action::Is) {
      registers.emplace_back();
      return holds(step, source, registers);
    }
    PyObject* found = load(step, source);
    if (found == nullptr) {
      if (PyErr_Occurred() != nullptr && PyErr_ExceptionMatches(PyExc_Exception) == 0) throw py::error_already_set();
      PyErr_Clear();
      found = Py_NewRef(absent_.ptr());
    }
    registers.push_back(py::reinterpret_steal<py::object>(found));
    return true;
  }

  /// Earlier checks have made sure of the type of `source`.
  static PyObject* load(const Step& step, PyObject* source) {
    PyObject* operand = step.operand.ptr();
    switch (step.action) {
      case Action::Constant:
        return Py_NewRef(operand);
      case Action::Item:
        return Py_XNewRef(PyDict_GetItemWithError(source, operand));
      case Action::Index:
        if (PyTuple_Check(source)) return Py_XNewRef(PyTuple_GetItem(source, step.number));
        if (PyList_Check(source)) return Py_XNewRef(PyList_GetItem(source, step.number));
        return PySequence_GetItem(source, step.number);
      case Action::Cell:
        return PyCell_Get(source);
      case Action::Attribute:
        return PyObject_GenericGetAttr(source, operand);
      case Action::ClassAttribute:
        return Py_XNewRef(_PyType_Lookup(reinterpret_cast<PyTypeObject*>(source), operand));
      default:
        return PyObject_Call(source, operand, nullptr);
    }
  }

  static bool holds(const Step& step, PyObject* source, const Registers& registers) {
    PyObject* operand = step.operand.ptr();
    switch (step.action) {
      case Action::Is:
        return source == operand;
      case Action::Equals:
        return areEqual(source, operand);
      case Action::HasType:
        return reinterpret_cast<PyObject*>(Py_TYPE(source)) == operand;
      case Action::HasLength:
        return lengthOf(source) == step.number;
      case Action::HasKeys:
        return hasKeys(source, operand);
      case Action::Same:
        return source == registers[step.number].ptr();
      case Action::Distinct:
        return source != registers[step.number].ptr();
      default:
        return THPVariable_Check(source) && step.form->fits(THPVariable_Unpack(source));
    }
  }

  std::vector<Step> steps_;
  std::vector<size_t> wanted_;
  py::object absent_;
};

}  // namespace

void bindGuards(py::module_& module) {
  py::enum_<Action>(module, "Action")
      .value("constant", Action::Constant)
      .value("item", Action::Item)
      .value("index", Action::Index)
      .value("cell", Action::Cell)
      .value("attribute", Action::Attribute)
      .value("class_attribute", Action::ClassAttribute)
      .value("call", Action::Call)
      .value("is_", Action::Is)
      .value("equals", Action::Equals)
      .value("has_type", Action::HasType)
      .value("has_length", Action::HasLength)
      .value("has_keys", Action::HasKeys)
      .value("same", Action::Same)
      .value("distinct", Action::Distinct)
      .value("like_tensor", Action::LikeTensor);
  module.def("needs_gradient", needsGradient);
  py::class_<TensorForm>(module, "TensorForm").def(py::init<const at::Tensor&, std::optional<int64_t>, bool>());
  py::class_<Guard>(module, "Guard")
      .def(py::init<const std::vector<Guard::Given>&, std::vector<size_t>, py::object>())
      .def("check", &Guard::check)
      .def("failures", &Guard::failures);
}

}  // namespace cfopt::python

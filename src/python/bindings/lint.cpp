#include <pybind11/stl.h>

#include "lint/baseline.h"
#include "lint/formats/formats.h"
#include "lint/settings.h"
#include "lint/text.h"
#include "python/bindings/bindings.h"

namespace cfopt::python {
namespace {

LintReport lintAnyModel(const py::object& model, const LintOptions& options) {
  if (py::isinstance<py::bytes>(model)) return lintFile(model.cast<std::string>(), options);
  if (py::isinstance<torch::jit::Module>(model)) return lint(model.cast<torch::jit::Module>(), options);
  return lint(*model.cast<torch::jit::StrongFunctionPtr>().function_, options);
}

/// The report as JSON, and each finding as text.
std::pair<std::string, std::vector<std::string>> lintForPython(const py::object& model, const LintOptions& options,
                                                               const std::string& baseline) {
  const LintReport report = lintAnyModel(model, options);
  const linter::Repository repository;
  linter::Run run{.findings = report.findings};
  for (const std::string& note : report.notes) run.notes.push_back({"", note});
  if (!baseline.empty()) linter::applyBaseline(baseline, run, repository);
  std::vector<std::string> texts;
  texts.reserve(run.findings.size());
  for (const Finding& finding : run.findings) texts.push_back(linter::formatFinding(finding, repository));
  return {linter::formatJson(run, repository), texts};
}

}  // namespace

void bindLint(py::module_& module) {
  py::class_<LintOptions>(module, "LintOptions")
      .def(py::init())
      .def_readwrite("targets", &LintOptions::targets)
      .def_readwrite("select", &LintOptions::select)
      .def_readwrite("ignore", &LintOptions::ignore)
      .def_readwrite("dynamic_shapes", &LintOptions::dynamicShapes)
      .def_readwrite("method", &LintOptions::method);
  module.def("lint", lintForPython);
  module.def("lint_settings", [] {
    const linter::Settings settings = linter::findSettings();
    const auto notes = c10::fmap(settings.notes, [](const auto& note) { return linter::printable(note.text); });
    return std::tuple(settings.options, py::bytes(settings.baseline.string()), notes);
  });
}

}  // namespace cfopt::python

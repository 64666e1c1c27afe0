#include "lint/factory.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/jit/frontend/function_schema_parser.h>

#include <regex>
#include <sstream>

#include "cfopt/error.h"
#include "lint/selection.h"
#include "support/files.h"
#include "support/programs.h"

namespace cfopt::linter {
namespace {

/// Lint needs only the schemas of the custom operators that Python has loaded. They last as long as the handles.
std::vector<c10::RegistrationHandleRAII> declareOperators(const std::string& schemas) {
  std::vector<c10::RegistrationHandleRAII> handles;
  std::istringstream lines(schemas);
  for (std::string line; std::getline(lines, line);) {
    c10::FunctionSchema schema = torch::jit::parseSchema(line);
    if (c10::Dispatcher::singleton().findSchema(schema.operator_name())) continue;
    schema.setAliasAnalysis(c10::AliasAnalysisKind::CONSERVATIVE);
    handles.push_back(c10::Dispatcher::singleton().registerDef(std::move(schema), "declared for lint"));
  }
  return handles;
}

}  // namespace

bool namesFactory(const std::string& path) {
  static const std::regex form(R"(([^\s/:.][^\s/:]*|\S+\.py):[^\s/:]+)");
  constexpr size_t kLongestName = 1024;  // std::regex recurses on each character.
  std::error_code error;
  const bool isFile = std::filesystem::exists(std::filesystem::symlink_status(path, error));
  return !isFile && path.size() < kLongestName && std::regex_match(path, form);
}

ModelReport lintFactory(const std::string& name, const LintOptions& options) {
  const TemporaryFolder folder;
  const std::filesystem::path model = folder / "model.pt", failure = folder / "failure.txt";
  std::vector<std::string> words = {"capture", "--folder", model.parent_path()};
  if (!options.method.empty()) words.push_back("--method=" + options.method);
  if (Selection(options).includes(RuleId::ShapeBranch)) words.emplace_back("--dynamic-shapes");
  words.insert(words.end(), {"--", name});
  const int status = runPackage(words);
  if (std::filesystem::exists(failure)) throw Error(name + ": " + readFile(failure));
  if (status != 0 || !std::filesystem::exists(model)) {
    throw Error(name + ": Python ended with status " + std::to_string(status) + " and gave no model; see its output");
  }
  const auto operators = declareOperators(readFile(folder / "operators.txt"));
  LintOptions ofForward = options;
  ofForward.method.clear();
  return lintModelFile(model, ofForward);
}

}  // namespace cfopt::linter

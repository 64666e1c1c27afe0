#include <fmt/format.h>

#include "lint/formats/formats.h"
#include "lint/rules.h"
#include "lint/text.h"

namespace cfopt::linter {
namespace {

std::string githubProperty(std::string_view name, std::string_view value) {
  return std::string(name) + '=' + escaped(printable(value), {{'%', "%25"}, {':', "%3A"}, {',', "%2C"}});
}

std::string githubCommand(std::string_view level, const std::vector<std::string>& properties, std::string_view text) {
  const std::string message = escaped(text, {{'%', "%25"}, {'\r', "%0D"}, {'\n', "%0A"}});
  return fmt::format("::{} {}::{}\n", level, c10::Join(",", properties), message);
}

}  // namespace

std::string formatGithub(const Run& run, const Repository& repository) {
  const auto modelFile = [&](const std::string& model) {
    return githubProperty("file", repository.relative(model).value_or(model));
  };
  std::string text;
  for (const Finding& finding : run.findings) {
    std::vector properties{githubProperty("title", finding.rule + ' ' + std::string(requireRule(finding.rule).name))};
    if (const auto source = repository.findSource(finding.location.file)) {
      const auto [start, end] = columnsOf(finding.location);
      properties.push_back(githubProperty("file", *source));
      properties.push_back(fmt::format("line={},col={},endColumn={}", finding.location.line, start, end));
    } else if (!finding.models.empty()) {
      properties.push_back(modelFile(finding.models.front()));
    }
    text += githubCommand("error", properties, annotationOf(finding, repository));
  }
  for (const auto& [model, note] : run.notes) text += githubCommand("notice", {modelFile(model)}, printable(note));
  for (const auto& [model, error] : run.errors) text += githubCommand("error", {modelFile(model)}, printable(error));
  return text;
}

}  // namespace cfopt::linter

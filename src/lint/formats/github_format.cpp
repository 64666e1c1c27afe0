#include <fmt/format.h>

#include "lint/formats/formats.h"
#include "lint/rules.h"
#include "lint/text.h"

namespace cfopt::linter {
namespace {

std::string escapedForGithub(std::string_view text, std::string_view special = "%\r\n") {
  std::string escaped;
  for (const char byte : text) {
    escaped += special.find(byte) == std::string::npos ? std::string(1, byte) : fmt::format("%{:02X}", byte);
  }
  return escaped;
}

std::string githubProperty(std::string_view name, std::string_view value) {
  return std::string(name) + '=' + escapedForGithub(printable(value), "%:,");
}

std::string githubCommand(std::string_view level, const std::vector<std::string>& properties, std::string_view text) {
  return fmt::format("::{} {}::{}\n", level, joined(properties, ","), escapedForGithub(text));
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

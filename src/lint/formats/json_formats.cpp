// cf-opt's own JSON, and SARIF 2.1.0.
#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "cfopt/version.h"
#include "lint/formats/formats.h"
#include "lint/rules.h"
#include "lint/text.h"

namespace cfopt::linter {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kJsonVersion = 1;

/// In ASCII, so that nothing in it can steer a terminal.
std::string dumped(const Json& document) {
  return document.dump(2, ' ', true, Json::error_handler_t::replace) + '\n';
}

Json jsonOf(const Finding& finding, const Repository& repository) {
  Json chain = Json::array();
  for (const auto& [text, place] : finding.chain) {
    chain.push_back({{"text", text}, {"file", place.file}, {"line", place.line}});
  }
  const Rule& rule = requireRule(finding.rule);
  const auto path = repository.findSource(finding.location.file);
  const auto [column, endColumn] = columnsOf(finding.location);
  return {{"rule", finding.rule},
          {"name", rule.name},
          {"message", finding.message},
          {"file", finding.location.file},
          {"path", path ? Json(*path) : Json()},
          {"line", finding.location.line},
          {"column", column},
          {"end_column", endColumn},
          {"source", finding.location.text},
          {"models", finding.models},
          {"modules", finding.modules},
          {"chain", chain},
          {"breaks", finding.breaks},
          {"harm", rule.harm},
          {"cured_for", finding.curedFor},
          {"help", finding.help}};
}

Json jsonOf(const std::vector<FileMessage>& messages) {
  Json list = Json::array();
  for (const auto& [model, text] : messages) list.push_back({{"model", model}, {"message", text}});
  return list;
}

/// SARIF reads brackets as links and braces as placeholders.
Json sarifMessage(std::string_view text) {
  return {{"text", escaped(text, {{'[', "\\["}, {']', "\\]"}, {'\\', "\\\\"}, {'{', "{{"}, {'}', "}}"}})}};
}

std::string percentEncoded(std::string_view path) {
  std::string uri;
  for (const char byte : path) {
    const auto code = static_cast<unsigned char>(byte);
    const bool isPlain =
        code < 0x80 && (std::isalnum(code) != 0 || std::string_view("/-._~").find(byte) != std::string::npos);
    uri += isPlain ? std::string(1, byte) : fmt::format("%{:02X}", code);
  }
  return uri;
}

Json sarifFile(const std::string& relative) {
  return {{"uri", percentEncoded(relative)}, {"uriBaseId", "%SRCROOT%"}};
}

Json sarifModelLocation(const std::string& model, const Repository& repository) {
  const auto relative = repository.relative(model);
  const std::string absolute = (std::filesystem::current_path() / model).lexically_normal().string();
  const Json file = relative ? sarifFile(*relative) : Json{{"uri", "file://" + percentEncoded(absolute)}};
  return {{"physicalLocation", {{"artifactLocation", file}, {"region", {{"startLine", 1}}}}}};
}

std::optional<Json> sarifSourceLocation(const Location& location, const Repository& repository) {
  const auto source = repository.findSource(location.file);
  if (!source || location.line < 1) return std::nullopt;
  const auto [start, end] = columnsOf(location);
  const Json region = {{"startLine", location.line}, {"startColumn", start}, {"endColumn", end}};
  return Json{{"physicalLocation", {{"artifactLocation", sarifFile(*source)}, {"region", region}}}};
}

Json sarifResult(const Finding& finding, const Repository& repository) {
  Json result = {{"ruleId", finding.rule},
                 {"ruleIndex", &requireRule(finding.rule) - allRules().data()},
                 {"level", "error"},
                 {"message", sarifMessage(annotationOf(finding, repository))},
                 {"locations", Json::array()}};
  if (const auto location = sarifSourceLocation(finding.location, repository)) {
    result["locations"].push_back(*location);
  } else if (!finding.models.empty()) {
    result["locations"].push_back(sarifModelLocation(finding.models.front(), repository));
  }
  for (const ChainStep& step : finding.chain) {
    if (const auto location = sarifSourceLocation(step.location, repository)) {
      result["codeFlows"][0]["threadFlows"][0]["locations"].push_back({{"location", *location}});
    }
  }
  return result;
}

Json sarifRules() {
  Json rules = Json::array();
  for (const Rule& rule : allRules()) {
    rules.push_back({{"id", rule.code},
                     {"name", rule.name},
                     {"shortDescription", {{"text", asSentence(rule.summary)}}},
                     {"fullDescription", {{"text", asSentence(rule.harm)}}},
                     {"help", {{"text", asSentence(rule.rewrite)}, {"markdown", explain(rule)}}}});
  }
  return rules;
}

}  // namespace

std::string formatJson(const Run& run, const Repository& repository) {
  Json findings = Json::array();
  for (const Finding& finding : run.findings) findings.push_back(jsonOf(finding, repository));
  return dumped({{"version", kJsonVersion},
                 {"findings", findings},
                 {"in_baseline", run.known},
                 {"notes", jsonOf(run.notes)},
                 {"errors", jsonOf(run.errors)}});
}

std::string formatSarif(const Run& run, const Repository& repository) {
  Json results = Json::array();
  for (const Finding& finding : run.findings) results.push_back(sarifResult(finding, repository));
  Json notifications = Json::array();
  for (const auto& [level, messages] : {std::pair{"note", &run.notes}, std::pair{"error", &run.errors}}) {
    for (const auto& [model, text] : *messages) {
      notifications.push_back({{"level", level},
                               {"message", sarifMessage(printable(text))},
                               {"locations", Json::array({sarifModelLocation(model, repository)})}});
    }
  }
  const Json invocation = {{"executionSuccessful", run.errors.empty()}, {"toolExecutionNotifications", notifications}};
  const Json driver = {{"name", "cf-opt"}, {"version", CFOPT_VERSION}, {"rules", sarifRules()}};
  const Json sarifRun = {{"tool", {{"driver", driver}}},
                         {"invocations", Json::array({invocation})},
                         {"columnKind", "unicodeCodePoints"},
                         {"results", results}};
  return dumped({{"$schema", "https://json.schemastore.org/sarif-2.1.0.json"},
                 {"version", "2.1.0"},
                 {"runs", Json::array({sarifRun})}});
}

}  // namespace cfopt::linter

#include <algorithm>

#include "lint/formats/formats.h"
#include "lint/rules.h"
#include "lint/text.h"

namespace cfopt::linter {
namespace {

std::string shownPlace(const Location& location, const Repository& repository) {
  if (location.line == 0) return location.str();
  return printable(repository.displayName(location.file)) + ':' + std::to_string(location.line);
}

std::string shortList(std::vector<std::string> names) {
  constexpr size_t kShown = 3;
  const size_t hidden = names.size() - std::min(names.size(), kShown);
  names.resize(names.size() - hidden);
  return printable(c10::Join(", ", names)) + (hidden > 0 ? " and " + std::to_string(hidden) + " more" : "");
}

/// The text before the marked part, and that part.
std::pair<std::string_view, std::string_view> splitAtMark(const Location& location) {
  const std::string_view text = location.text;
  const size_t start = std::min<size_t>(std::max(location.column, 1) - 1, text.size());
  return {text.substr(0, start), text.substr(start, location.length)};
}

std::string painted(const std::string& text, const char* style, bool colour) {
  return colour ? std::string("\x1b[") + style + 'm' + text + "\x1b[0m" : text;
}

std::string summaryOf(const Run& run) {
  const auto cured = std::ranges::count_if(run.findings, [](const Finding& f) { return !f.curedFor.empty(); });
  std::string summary = (run.findings.empty() ? "No findings" : counted(run.findings.size(), "finding")) + " in " +
                        counted(run.models, "model");
  if (run.known > 0) summary += ", besides " + std::to_string(run.known) + " in the baseline";
  if (!run.errors.empty()) summary += "; " + counted(run.errors.size(), "path") + " could not be read";
  if (cured > 0) summary += ". `cf-opt lower` helps with " + std::to_string(cured);
  return summary + (run.findings.empty() ? ".\n" : ". `cf-opt explain CODE` gives examples.\n");
}

}  // namespace

std::pair<size_t, size_t> columnsOf(const Location& location) {
  const auto [before, marked] = splitAtMark(location);
  const size_t start = characterCount(before) + 1;
  return {start, start + characterCount(marked)};
}

std::vector<std::pair<std::string, std::string>> detailsOf(const Finding& finding, const Repository& repository) {
  constexpr size_t kHead = 3;
  constexpr size_t kTail = 3;
  std::vector<std::pair<std::string, std::string>> details;
  if (!finding.modules.empty()) details.emplace_back("in", shortList(finding.modules));
  const size_t count = finding.chain.size();
  for (size_t i = 0; i < count; ++i) {
    const auto& [text, place] = finding.chain[i];
    const bool isOwnLine = place.line == finding.location.line && place.file == finding.location.file;
    if (i == 0) {
      details.emplace_back("from", printable(text));
    } else if (i == kHead && count > kHead + kTail + 1) {
      details.emplace_back("via", "...");
      i = count - kTail - 1;
    } else if (i + 1 < count || !isOwnLine) {
      details.emplace_back(
          "via", printable(repository.portableName(place.file) + ':' + std::to_string(place.line) + "  " + text));
    }
  }
  details.emplace_back("breaks", c10::Join(", ", finding.breaks) + ": " + std::string(requireRule(finding.rule).harm));
  details.emplace_back("help", printable(finding.help));
  return details;
}

std::string annotationOf(const Finding& finding, const Repository& repository) {
  Location place = finding.location;
  const auto source = repository.findSource(place.file);
  place.file = source.value_or(place.file);
  std::string text = printable(place.str() + ": " + finding.rule + ' ' + finding.message);
  if (!source) text += "\nat: " + printable(codeOf(place.text));
  for (const auto& [label, detail] : detailsOf(finding, repository)) text.append("\n" + label).append(": " + detail);
  return text;
}

std::string formatFinding(const Finding& finding, const Repository& repository, bool colour) {
  const Location& location = finding.location;
  const std::string number = std::to_string(location.line);
  const std::string margin(number.size() + 1, ' ');
  std::ostringstream out;
  out << shownPlace(location, repository);
  if (location.line > 0) out << ':' << columnsOf(location).first;
  out << ": " << painted(finding.rule, "1;31", colour) << ' ' << painted(printable(finding.message), "1", colour)
      << '\n';
  if (!location.text.empty()) {
    const auto [before, marked] = splitAtMark(location);
    const std::string caret(std::max<size_t>(characterCount(printable(marked)), 1), '^');
    out << margin << " |\n " << number << " | " << printable(location.text) << '\n'
        << margin << " | " << std::string(characterCount(printable(before)), ' ') << painted(caret, "1;31", colour)
        << '\n';
  }
  auto details = detailsOf(finding, repository);
  if (!finding.models.empty()) details.emplace(details.begin(), "model", shortList(finding.models));
  for (const auto& [label, detail] : details) {
    out << margin << " = " << painted(label + ':', "1;36", colour) << ' ' << detail << '\n';
  }
  return out.str();
}

std::string formatText(const Run& run, const Repository& repository, bool colour) {
  std::string text;
  for (const Finding& finding : run.findings) text += formatFinding(finding, repository, colour) + '\n';
  for (const auto& [model, note] : run.notes) {
    text += (note.starts_with(model) ? "note: " : printable(model) + ": note: ") + printable(note) + '\n';
  }
  return text + summaryOf(run);
}

}  // namespace cfopt::linter

#include "lint/baseline.h"

#include <nlohmann/json.hpp>

#include "cfopt/error.h"
#include "lint/text.h"
#include "support/files.h"

namespace cfopt::linter {
namespace {

constexpr int kBaselineVersion = 1;

struct Known {
  std::string file, rule, code;
  auto operator<=>(const Known&) const = default;
};

/// A formatter changes spaces and little else.
Known withoutSpaces(Known known) {
  std::erase(known.code, ' ');
  return known;
}

Known knownAs(const Finding& finding, const Repository& repository) {
  const std::string_view code = codeOf(finding.location.text);
  return {printable(repository.portableName(finding.location.file)), finding.rule,
          printable(code.empty() ? finding.message : code)};
}

std::multiset<Known> readBaseline(const std::filesystem::path& path) {
  const std::string remedy = "; write it again with `cf-opt lint --write-baseline`";
  const std::string text = readTextFile(path);
  try {
    const auto document = nlohmann::json::parse(text);
    if (document.at("version") != kBaselineVersion) {
      throw Error(path.string() + " is a baseline of version " + document.at("version").dump() +
                  ", and this cf-opt reads version " + std::to_string(kBaselineVersion) + remedy);
    }
    std::multiset<Known> known;
    for (const auto& entry : document.at("known").get_ref<const nlohmann::json::array_t&>()) {
      known.insert(withoutSpaces({entry.at("file"), entry.at("rule"), entry.at("code")}));
    }
    return known;
  } catch (const nlohmann::json::exception& error) {
    const std::string_view cause = error.what();
    throw Error(path.string() + " is not a baseline: " + std::string(cause.substr(cause.find(' ') + 1)) + remedy);
  }
}

}  // namespace

void writeBaseline(const std::filesystem::path& path, const std::vector<Finding>& findings,
                   const Repository& repository) {
  std::multiset<Known> known;
  for (const Finding& finding : findings) known.insert(knownAs(finding, repository));
  nlohmann::ordered_json document = {{"version", kBaselineVersion}, {"known", nlohmann::ordered_json::array()}};
  for (const auto& [file, rule, code] : known) {
    document["known"].push_back({{"file", file}, {"rule", rule}, {"code", code}});
  }
  writeAtomically(path, document.dump(2) + '\n');
}

void applyBaseline(const std::filesystem::path& path, Run& run, const Repository& repository) {
  std::multiset<Known> known = readBaseline(path);
  run.known = std::erase_if(run.findings, [&](const Finding& finding) {
    return !known.extract(withoutSpaces(knownAs(finding, repository))).empty();
  });
}

}  // namespace cfopt::linter

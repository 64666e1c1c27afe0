#include "lint/settings.h"

#define TOML_ENABLE_FORMATTERS 0
#include <toml++/toml.h>
#include <torch/csrc/jit/frontend/edit_distance.h>

#include "cfopt/error.h"
#include "lint/rules.h"
#include "lint/text.h"

namespace cfopt::linter {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kSettingsVersion = 1;

std::vector<std::string> stringsIn(const toml::node& value) {
  if (value.is_string()) return splitAtCommas(value.ref<std::string>());
  const toml::array* list = value.as_array();
  if (list == nullptr || !(list->empty() || list->is_homogeneous<std::string>())) {
    throw Error("the value must be a list of strings in quotes");
  }
  std::vector<std::string> strings;
  for (const toml::node& element : *list) strings.push_back(element.ref<std::string>());
  return strings;
}

void applySetting(std::string_view key, const toml::node& value, const fs::path& folder, Settings& settings) {
  LintOptions& options = settings.options;
  if (key == "version") {
    if (value.value<int64_t>() != kSettingsVersion) throw Error("this cf-opt reads version 1 only; upgrade cf-opt");
  } else if (key == "for") {
    options.targets = stringsIn(value);
    parseTargets(options.targets);
  } else if (key == "select" || key == "ignore") {
    for (const std::string& word : stringsIn(value)) {
      (key == "select" ? options.select : options.ignore).emplace_back(requireRule(word).code);
    }
  } else if (key == "exclude") {
    for (const std::string& pattern : stringsIn(value)) settings.exclude.push_back({pattern, folder});
  } else if (key == "dynamic-shapes") {
    if (!value.is_boolean()) throw Error("the value must be true or false");
    options.dynamicShapes = value.ref<bool>();
  } else if (key == "baseline") {
    if (!value.is_string()) throw Error("the value must be a path in quotes");
    settings.baseline = folder / value.ref<std::string>();
  } else {
    throw Error(
        "there is no such setting; choose among for, select, ignore, dynamic-shapes, baseline, exclude, version");
  }
}

bool resemblesCfOpt(std::string_view name) {
  const std::string ours = "cfopt";
  std::string letters;
  for (const unsigned char byte : name) {
    if (std::isalnum(byte) != 0) letters += static_cast<char>(std::tolower(byte));
  }
  return letters.starts_with(ours) || std::ranges::is_permutation(letters, ours) ||
         torch::jit::ComputeEditDistance(letters.c_str(), ours.c_str(), 1) <= 1;
}

/// Tables such as [tool.cfopt], [tools.cf-opt] and [cf-opt], each with its line.
std::map<std::string, toml::source_region> misspeltTables(const toml::table& document) {
  std::map<std::string, toml::source_region> found;
  for (const auto& [outer, value] : document) {
    if (!value.is_table()) continue;
    if (resemblesCfOpt(outer.str())) found.emplace(outer.str(), outer.source());
    if (torch::jit::ComputeEditDistance(std::string(outer.str()).c_str(), "tool", 2) > 2) continue;
    for (const auto& [inner, table] : *value.as_table()) {
      const bool isOurs = outer.str() == "tool" && inner.str() == "cf-opt";
      if (isOurs || !table.is_table() || !resemblesCfOpt(inner.str())) continue;
      found.emplace(c10::str(outer.str(), '.', inner.str()), inner.source());
    }
  }
  return found;
}

/// Adds the file's settings and notes. False for a pyproject.toml that has no table of cf-opt's.
bool addSettings(const fs::path& path, Settings& settings) {
  const auto at = [&](const toml::source_region& region) {
    return path.string() + ':' + std::to_string(region.begin.line);
  };
  toml::table document;
  try {
    document = toml::parse(readTextFile(path));
  } catch (const toml::parse_error& error) {
    throw Error(at(error.source()) + ": this is not valid TOML: " + std::string(error.description()));
  }
  const toml::node* section = document.at_path("tool.cf-opt").node();
  const bool isShared = path.filename() == "pyproject.toml";
  for (const auto& [name, region] : misspeltTables(document)) {
    const std::string text = at(region) + ": cf-opt does not read the table [" + name + "]; call it [tool.cf-opt]";
    if (!isShared && section == nullptr) throw Error(text);
    settings.notes.push_back({path.string(), text});
  }
  if (section == nullptr && isShared) return false;
  if (section != nullptr && !section->is_table()) throw Error(at(section->source()) + ": write a [tool.cf-opt] table");
  for (const auto& [key, value] : section != nullptr ? *section->as_table() : document) {
    try {
      applySetting(key.str(), value, path.parent_path(), settings);
    } catch (const Error& error) {
      throw Error(at(key.source()) + ": `" + std::string(key.str()) + "`: " + error.what());
    }
  }
  return true;
}

}  // namespace

Settings readSettings(const fs::path& path) {
  Settings settings;
  if (addSettings(path, settings)) return settings;
  if (!settings.notes.empty()) throw Error(settings.notes.front().text);
  throw Error(path.string() + " has no [tool.cf-opt] table; add one, or name another file");
}

Settings findSettings() {
  Settings settings;
  std::error_code error;
  for (fs::path folder = fs::current_path();; folder = folder.parent_path()) {
    for (const char* name : {"cfopt.toml", "cf_opt.toml", ".cf-opt.toml"}) {
      const std::string path = folder / name;
      if (fs::exists(path, error)) settings.notes.push_back({path, path + " is not read; call it cf-opt.toml"});
    }
    for (const char* name : {"cf-opt.toml", "pyproject.toml"}) {
      if (fs::exists(folder / name, error) && addSettings(folder / name, settings)) return settings;
    }
    if (!folder.has_relative_path() || fs::exists(folder / ".git", error)) return settings;
  }
}

}  // namespace cfopt::linter

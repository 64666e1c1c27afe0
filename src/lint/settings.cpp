#include "lint/settings.h"

#define TOML_ENABLE_FORMATTERS 0
#include <toml++/toml.h>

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
    settings.exclude = stringsIn(value);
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

/// Nothing for a pyproject.toml that does not mention cf-opt.
std::optional<Settings> settingsIn(const fs::path& path) {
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
  if (section == nullptr && path.filename() == "pyproject.toml") return std::nullopt;
  if (section != nullptr && !section->is_table()) throw Error(at(section->source()) + ": write a [tool.cf-opt] table");
  Settings settings;
  for (const auto& [key, value] : section != nullptr ? *section->as_table() : document) {
    try {
      applySetting(key.str(), value, path.parent_path(), settings);
    } catch (const Error& error) {
      throw Error(at(key.source()) + ": `" + std::string(key.str()) + "`: " + error.what());
    }
  }
  return settings;
}

}  // namespace

Settings readSettings(const fs::path& path) {
  if (auto settings = settingsIn(path)) return *settings;
  throw Error(path.string() + " has no [tool.cf-opt] table; add one, or name another file");
}

Settings findSettings() {
  std::error_code error;
  for (fs::path folder = fs::current_path();; folder = folder.parent_path()) {
    for (const char* name : {"cf-opt.toml", "pyproject.toml"}) {
      const auto settings = fs::exists(folder / name, error) ? settingsIn(folder / name) : std::nullopt;
      if (settings) return *settings;
    }
    if (!folder.has_relative_path() || fs::exists(folder / ".git", error)) return {};
  }
}

}  // namespace cfopt::linter

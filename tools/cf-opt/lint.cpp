#include <unistd.h>

#include <iostream>

#include "cfopt/error.h"
#include "lint/baseline.h"
#include "lint/formats/formats.h"
#include "lint/settings.h"
#include "lint/text.h"
#include "support/progress.h"
#include "tools/cf-opt/command.h"

namespace cfopt::tool {
namespace {

struct LintFlags {
  std::vector<std::string> paths, targets, select, ignore, exclude;
  std::string format = "text", config, root, baseline, writeBaseline;
  bool dynamicShapes = false, forceExclude = false, isolated = false;
};

/// The command line replaces the settings, but adds to what they ignore and exclude.
linter::Settings settingsFor(const LintFlags& flags) {
  linter::Settings settings;
  if (!flags.isolated) settings = flags.config.empty() ? linter::findSettings() : linter::readSettings(flags.config);
  LintOptions& options = settings.options;
  if (!flags.targets.empty()) options.targets = flags.targets;
  if (!flags.select.empty()) {
    options.select = flags.select;
    options.ignore.clear();
  }
  if (!flags.baseline.empty()) settings.baseline = flags.baseline;
  options.dynamicShapes |= flags.dynamicShapes;
  std::ranges::copy(flags.ignore, std::back_inserter(options.ignore));
  for (const std::string& pattern : flags.exclude) settings.exclude.push_back({pattern});
  return settings;
}

std::string formatted(const linter::Run& run, const linter::Repository& repository, const std::string& format) {
  if (format == "json") return linter::formatJson(run, repository);
  if (format == "sarif") return linter::formatSarif(run, repository);
  if (format == "github") return linter::formatGithub(run, repository);
  return linter::formatText(run, repository, isatty(STDOUT_FILENO) != 0 && std::getenv("NO_COLOR") == nullptr);
}

ExitCode runLint(const LintFlags& flags, const std::string& method) {
  linter::Settings settings = settingsFor(flags);
  settings.options.method = method;
  const auto repository = flags.root.empty() ? linter::Repository() : linter::Repository(flags.root);
  linter::Run run;
  {
    const ProgressLine progress;
    run = linter::lintPaths(flags.paths, settings.options, {settings.exclude, flags.forceExclude});
  }
  run.notes.insert(run.notes.begin(), settings.notes.begin(), settings.notes.end());
  for (const auto& error : run.errors) std::cerr << "cf-opt: error: " << linter::printable(error.text) << '\n';

  if (!flags.writeBaseline.empty()) {
    if (!run.errors.empty()) throw Error(flags.writeBaseline + " was not written, since it would lack those models");
    linter::writeBaseline(flags.writeBaseline, run.findings, repository);
    run.known = std::exchange(run.findings, {}).size();
  } else if (!settings.baseline.empty()) {
    linter::applyBaseline(settings.baseline, run, repository);
  }
  if (run.models > 0 || flags.format != "text") std::cout << formatted(run, repository, flags.format) << std::flush;
  if (!std::cout) throw Error("cannot write the report to standard output; check the free space");
  if (!run.errors.empty()) return kFailed;
  return run.findings.empty() ? kDone : kFound;
}

}  // namespace

void addLintCommand(CLI::App& app) {
  auto flags = std::make_shared<LintFlags>();
  CLI::App* command = addCommand(app, "lint", "Find what cannot be traced, batched or exported",
                                 "cf-opt lint models/ --for trace,export --baseline known.json",
                                 [flags](const std::string& method) { return runLint(*flags, method); });
  const auto addList = [&](const std::string& name, std::vector<std::string>& list, const std::string& help) {
    command->add_option(name, list, help)->delimiter(',')->allow_extra_args(false)->type_name("A,B");
  };
  command
      ->add_option("models", flags->paths,
                   "TorchScript or .pt2 files, folders to search, or package.module:factory for a function that "
                   "returns a model and its example arguments. Only that last form runs code")
      ->required()
      ->type_name("PATH");
  addList("--for", flags->targets, "Among trace, vmap, export and cuda-graph; all by default");
  addChoice(command, "--format", CLI::IsMember({"text", "json", "sarif", "github"}), flags->format,
            "How to print the findings");
  addList("--select", flags->select, "Only these rules, by code or name; `cf-opt explain` lists them");
  addList("--ignore", flags->ignore, "Not these rules");
  addList("--exclude", flags->exclude, "Patterns of paths to pass over in folders");
  command->add_flag("--force-exclude", flags->forceExclude, "Pass over those paths, and checkpoints, even if named");
  command->add_flag("--dynamic-shapes", flags->dynamicShapes, "Also report branches and loops on the sizes of inputs");
  auto* baseline = command->add_option("--baseline", flags->baseline, "Keep quiet about the findings in this file");
  baseline->type_name("FILE");
  command->add_option("--write-baseline", flags->writeBaseline, "Record today's findings in this file, and pass")
      ->type_name("FILE")
      ->excludes(baseline);
  auto* config = command->add_option("--config", flags->config, "Settings to use, rather than the nearest ones");
  config->type_name("FILE");
  command->add_flag("--isolated", flags->isolated, "Read no cf-opt.toml or pyproject.toml")->excludes(config);
  command->add_option("--root", flags->root, "What paths are relative to; by default the Git checkout")
      ->type_name("DIR");
}

}  // namespace cfopt::tool

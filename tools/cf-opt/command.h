// What the subcommands share. Each has a file of its own with one `add...Command` function.
#pragma once

#include <CLI/CLI.hpp>
#include <functional>
#include <string>

namespace cfopt::tool {

enum ExitCode : uint8_t {
  kDone = 0,
  kFound = 1,   // Findings, a difference, or something left under --strict.
  kFailed = 2,  // The command could not do its job.
};

/// Adds a subcommand with --method and --load-library. `run` gets the method, which is empty if none was given, once
/// the libraries are loaded. What it throws becomes one message and kFailed.
CLI::App* addCommand(CLI::App& app, const std::string& name, const std::string& summary, const std::string& example,
                     std::function<ExitCode(const std::string& method)> run);

/// An option that must be given. The help shows its value as `shownAs`.
void addRequired(CLI::App* command, const char* name, const char* shownAs, std::string& value, const char* help);
/// An option whose default is what `value` holds now.
void addChoice(CLI::App* command, const char* name, const CLI::IsMember& choices, std::string& value, const char* help);

void addLintCommand(CLI::App& app);
void addExplainCommand(CLI::App& app);
void addGraphCommand(CLI::App& app);
void addLowerCommand(CLI::App& app);
void addVerifyCommand(CLI::App& app);
void addRunCommand(CLI::App& app);
void addEmitCommand(CLI::App& app);
void addOperatorsCommand(CLI::App& app);
void addExportCommand(CLI::App& app);

}  // namespace cfopt::tool

#include <dlfcn.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <iostream>

#include "cfopt/error.h"
#include "cfopt/version.h"
#include "support/errors.h"
#include "tools/cf-opt/command.h"

namespace cfopt::tool {
namespace {

ExitCode exitCode = kDone;

/// The operators and classes in the library register themselves.
void loadOperatorLibrary(const std::string& path) {
  // dlopen searches the system's folders for a bare name, and never the current one.
  const std::string file = std::filesystem::exists(path) ? std::filesystem::absolute(path).string() : path;
  if (dlopen(file.c_str(), RTLD_LAZY | RTLD_GLOBAL) != nullptr) return;
  throw Error("cannot load the library " + path + ": " + dlerror() +
              "; give a shared library built for this version of PyTorch");
}

/// `cf-opt MODEL.pt -o OUT.pt` is short for `cf-opt lower`.
void insertDefaultCommand(const CLI::App& app, std::vector<std::string>& arguments) {
  const auto isOutputFlag = [](const std::string& word) {
    return word.starts_with("-o") || word.starts_with("--output");
  };
  if (std::ranges::none_of(arguments, isOutputFlag)) return;
  const auto isFirstWord = [&](const CLI::App* command) { return command->check_name(arguments.front()); };
  if (!app.get_subcommands(isFirstWord).empty()) return;
  const std::string& first = arguments.front();
  if (std::error_code ignored;
      first.find_first_of("-./") == std::string::npos && !std::filesystem::exists(first, ignored)) {
    throw Error("there is no command and no file called `" + first + "`; `cf-opt --help` lists the commands");
  }
  arguments.insert(arguments.begin(), "lower");
}

int run(std::vector<std::string> arguments) {
  CLI::App app("Makes `if` and `while` on tensor data work under vmap, tracing and export.", "cf-opt");
  app.set_version_flag("--version", CFOPT_VERSION);
  app.require_subcommand(1);
  app.failure_message([](const CLI::App* failed, const CLI::Error& error) {
    return "cf-opt: error: " + CLI::FailureMessage::simple(failed, error);
  });
  app.footer(
      "`cf-opt MODEL.pt -o OUT.pt` is short for `cf-opt lower`.\n"
      "Exit status: 0 done or clean; 1 findings or a difference; 2 the command could not do its job.");
  addLintCommand(app);
  addExplainCommand(app);
  addGraphCommand(app);
  addLowerCommand(app);
  addVerifyCommand(app);
  addRunCommand(app);
  addEmitCommand(app);
  addOperatorsCommand(app);
  addExportCommand(app);

  insertDefaultCommand(app, arguments);
  std::ranges::reverse(arguments);  // The order that CLI11 takes a vector in.
  try {
    app.parse(arguments);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? kDone : kFailed;
  }
  return exitCode;
}

}  // namespace

CLI::App* addCommand(CLI::App& app, const std::string& name, const std::string& summary, const std::string& example,
                     std::function<ExitCode(const std::string& method)> run) {
  auto method = std::make_shared<std::string>();
  auto libraries = std::make_shared<std::vector<std::string>>();
  CLI::App* command = app.add_subcommand(name, summary);
  command->footer("Example:\n  " + example);
  command->add_option("--method", *method, "The method to work on")->type_name("NAME");
  command->add_option("--load-library", *libraries, "A library of custom operators to load first; may be repeated")
      ->type_name("FILE")
      ->allow_extra_args(false);
  command->callback([=, run = std::move(run)] {
    std::ranges::for_each(*libraries, loadOperatorLibrary);
    exitCode = run(*method);
  });
  return command;
}

void addRequired(CLI::App* command, const char* name, const char* shownAs, std::string& value, const char* help) {
  command->add_option(name, value, help)->required()->type_name(shownAs);
}

void addChoice(CLI::App* command, const char* name, const CLI::IsMember& choices, std::string& value,
               const char* help) {
  command->add_option(name, value, help)->check(choices)->capture_default_str();
}

}  // namespace cfopt::tool

int main(int argc, char** argv) {
  std::signal(SIGXFSZ, SIG_IGN);  // A write past the size limit then fails like any other, and is cleaned up.
  try {
    return cfopt::tool::run({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::cerr << "cf-opt: error: " << cfopt::messageOf(error) << '\n';
    return cfopt::tool::kFailed;
  }
}

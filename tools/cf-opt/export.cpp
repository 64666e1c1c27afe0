// torch.export exists only in Python, so this command hands over to the cfopt package.
#include "archive/file_kind.h"
#include "support/programs.h"
#include "tools/cf-opt/command.h"

namespace cfopt::tool {
namespace {

[[noreturn]] void execPython(const CLI::App& command, const std::string& method) {
  const auto model = command.get_option("model")->as<std::string>();
  const auto arguments = command.get_option("--args")->as<std::string>();
  requireModel(model);
  requireSavedValues(arguments);
  std::vector<std::string> words = {"export", "--args=" + arguments, "-o", command.get_option("-o")->as<std::string>()};
  if (!method.empty()) words.push_back("--method=" + method);
  for (const char* flag : {"--load-library", "--dynamic"}) {
    for (const std::string& value : command.get_option(flag)->results()) words.push_back(flag + ("=" + value));
  }
  words.insert(words.end(), {"--", model});
  becomePackage(words);
}

}  // namespace

void addExportCommand(CLI::App& app) {
  CLI::App* command =
      addCommand(app, "export", "Convert to a torch.export program; needs the Python package",
                 "cf-opt export model.pt --args args.pt -o model.pt2",
                 [&app](const std::string& method) -> ExitCode { execPython(*app.get_subcommand("export"), method); });
  command->add_option("model", "A TorchScript or .pt2 file")->required()->type_name("MODEL.pt");
  command->add_option("--args", "torch.save of a tuple of sample arguments")->required()->type_name("ARGS.pt");
  command->add_option("--dynamic", "A dimension of an argument whose size may vary; may be repeated")
      ->type_name("ARG:DIM")
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
  command->add_option("-o,--output", "The file to write")->required()->type_name("OUT.pt2");
}

}  // namespace cfopt::tool

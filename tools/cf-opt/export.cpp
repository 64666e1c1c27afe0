// torch.export exists only in Python, so this command hands over to the cfopt package.
#include <unistd.h>

#include <cstring>

#include "archive/file_kind.h"
#include "cfopt/error.h"
#include "tools/cf-opt/command.h"

namespace cfopt::tool {
namespace {

constexpr const char* kRunPackage = R"python(
import importlib.util, runpy, sys
if importlib.util.find_spec("cfopt") is None:
    print(f"cf-opt: error: export needs the cfopt package, which {sys.executable} lacks; "
          "install it, or set CFOPT_PYTHON to a Python that has it", file=sys.stderr)
    sys.exit(2)
runpy.run_module("cfopt", run_name="__main__")
)python";

[[noreturn]] void execPython(const CLI::App& command, const std::string& method) {
  const auto model = command.get_option("model")->as<std::string>();
  const auto arguments = command.get_option("--args")->as<std::string>();
  requireModel(model);
  requireSavedValues(arguments);
  const char* chosen = std::getenv("CFOPT_PYTHON");
  std::vector<std::string> words = {
      chosen != nullptr ? chosen : "python3",     "-c", kRunPackage, "export", "--args=" + arguments, "-o",
      command.get_option("-o")->as<std::string>()};
  if (!method.empty()) words.push_back("--method=" + method);
  for (const char* flag : {"--load-library", "--dynamic"}) {
    for (const std::string& value : command.get_option(flag)->results()) words.push_back(flag + ("=" + value));
  }
  words.insert(words.end(), {"--", model});
  std::vector<char*> pointers(words.size() + 1);
  std::ranges::transform(words, pointers.begin(), [](std::string& word) { return word.data(); });
  execvp(pointers[0], pointers.data());
  throw Error("cannot start " + words[0] + ": " + std::strerror(errno) +
              "; export needs Python with the cfopt package, which CFOPT_PYTHON may name");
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

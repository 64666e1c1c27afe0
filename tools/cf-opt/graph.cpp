#include "archive/methods.h"
#include "cfopt/error.h"
#include "lint/drawing/outline.h"
#include "lint/skeleton.h"
#include "support/files.h"
#include "tools/cf-opt/command.h"

namespace cfopt::tool {
namespace {

struct GraphFlags {
  std::string input, output, format, target = "vmap";
};

bool drawsSvg(const GraphFlags& flags) {
  if (!flags.format.empty()) return flags.format == "svg";
  const std::string extension = CLI::detail::to_lower(std::filesystem::path(flags.output).extension().string());
  if (extension == ".svg" || extension == ".dot" || extension == ".gv") return extension == ".svg";
  throw Error("cannot tell the format of " + flags.output + "; end its name in .svg or .dot, or pass --format");
}

ExitCode runGraph(const GraphFlags& flags, const std::string& method) {
  const auto draw = drawsSvg(flags) ? linter::drawSvg : linter::drawDot;
  const torch::jit::Module module = linter::loadSkeleton(flags.input);
  const linter::Entry entry{&findMethod(module, method).function(), module._ivalue()};
  writeAtomically(flags.output, draw(linter::outlineOf(entry, flags.target == "vmap" ? Target::Vmap : Target::Trace)));
  return kDone;
}

}  // namespace

void addGraphCommand(CLI::App& app) {
  auto flags = std::make_shared<GraphFlags>();
  CLI::App* command = addCommand(app, "graph", "Draw the control flow, coloured by what each branch and loop follows",
                                 "cf-opt graph model.pt -o flow.svg",
                                 [flags](const std::string& method) { return runGraph(*flags, method); });
  addRequired(command, "model", "MODEL.pt", flags->input, "A TorchScript or .pt2 file");
  addRequired(command, "-o,--output", "FILE", flags->output, "The .svg or .dot file to write");
  command->add_option("--format", flags->format, "Rather than by the file's name")
      ->check(CLI::IsMember({"svg", "dot"}));
  addChoice(command, "--for", CLI::IsMember({"vmap", "trace"}), flags->target, "The lowering whose outcome is shown");
}

}  // namespace cfopt::tool

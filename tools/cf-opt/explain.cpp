#include <iomanip>
#include <iostream>

#include "lint/rules.h"
#include "tools/cf-opt/command.h"

namespace cfopt::tool {
namespace {

void printRuleList() {
  for (const linter::Rule& rule : linter::allRules()) {
    std::cout << rule.code << "  " << std::left << std::setw(24) << rule.name << rule.summary << '\n';
  }
}

void printRuleManual() {
  std::cout << "# Lint rules\n\nThis page is the output of `cf-opt explain --all`. [lint.md](lint.md) tells how to run "
               "the rules.\n\n| Code | Name | Finds |\n|---|---|---|\n";
  for (const linter::Rule& rule : linter::allRules()) {
    std::cout << "| " << rule.code << " | " << rule.name << " | " << rule.summary << " |\n";
  }
  for (const linter::Rule& rule : linter::allRules()) std::cout << '\n' << linter::explain(rule);
}

}  // namespace

void addExplainCommand(CLI::App& app) {
  CLI::App* command = app.add_subcommand("explain", "Explain a lint rule with a bad and a good example, or list them");
  command->footer("Example:\n  cf-opt explain CF001");
  auto* rule = command->add_option("rule", "A rule's code or name")->type_name("CODE");
  const auto* all = command->add_flag("--all")->description("Explain every rule")->excludes(rule);
  command->callback([=] {
    if (*all) return printRuleManual();
    if (!*rule) return printRuleList();
    std::cout << linter::explain(linter::requireRule(rule->as<std::string>()));
  });
}

}  // namespace cfopt::tool

#include "operators/operators.h"

#include <iostream>

#include "operators/numbers.h"
#include "tools/cf-opt/command.h"

namespace cfopt::tool {
namespace {

constexpr const char* kOperatorsPreface = R"(# Operators

This page is the output of `cf-opt operators`. A row covers every overload of the operator, its aliases and its in-place
form. An operator that is not listed runs in ATen, between kernels.

| Column | Meaning |
|---|---|
| Kernel | `form`: it has kernel code of its own. `decomposed`: it is written with other operators. `known`: its answer is known before the kernel runs. `drawn`: a kernel [draws it](random-numbers.md). |
| Numbers | It takes Python numbers that follow the data, in a kernel and under `torch.vmap`. |
| Derivative | A backward kernel can hold its derivative. |
| Guard | What a lowered model gives it for the samples that skip it, so that it cannot raise for them. |

| Operator | Kernel | Numbers | Derivative | Guard |
|---|---|---|---|---|
)";

void printOperators() {
  static const Operator unlisted;
  constexpr std::array kGuards{"", "an index of 0", "a divisor of 1", "an invertible matrix", "a probability of 0.5"};
  const std::set<std::string> onNumbers = numberOperators();
  std::map<std::string, const Operator*> rows;
  for (const std::string& name : onNumbers) rows[name] = &unlisted;
  for (const auto& [name, row] : allOperators()) {
    if (!name.starts_with("cf::")) rows[name.substr(name.rfind(':') + 1)] = row;
  }
  std::cout << kOperatorsPreface;
  for (const auto& [name, row] : rows) {
    const bool isKnown = (row->traits & (kReadsMetadata | kReadsMode)) != 0;
    const char* kernel = row->draw != nullptr
                             ? "drawn"
                             : std::array{isKnown ? "known" : "", "form", "decomposed"}.at(row->kernel.index());
    const bool hasDerivative = (row->derivative || (row->traits & kViews) != 0 || row->kernel.index() == 2) &&
                               (row->traits & kNoGradient) == 0;
    std::cout << "| `" << name << "` | " << kernel << " | " << (onNumbers.contains(name) ? "yes" : "") << " | "
              << (hasDerivative ? "yes" : "") << " | " << kGuards.at(row->guard.kind) << " |\n";
  }
}

}  // namespace

void addOperatorsCommand(CLI::App& app) {
  app.add_subcommand("operators", "List what each operator supports")
      ->footer("Example:\n  cf-opt operators | grep softmax")
      ->callback(printOperators);
}

}  // namespace cfopt::tool

#pragma once

#include <torch/csrc/jit/api/module.h>

#include <filesystem>
#include <string>
#include <vector>

#include "cfopt/location.h"

namespace cfopt {

struct LintOptions {
  std::vector<std::string> targets;  // Of "trace", "vmap", "export" and "cuda-graph". Empty means all.
  std::vector<std::string> select;   // Rules, by code or name. Empty means those that are on by default.
  std::vector<std::string> ignore;
  bool dynamicShapes = false;  // Also report branches and loops on the sizes of inputs.
  std::string method;          // Empty means `forward`, and each other method that no method calls.
};

/// One link between the data and the place where it does harm.
struct ChainStep {
  std::string text;   // Where the data comes from, for the first step; then the source line.
  Location location;  // Empty for the first step.
};

struct Finding {
  std::string rule;  // A stable code, such as "CF001".
  std::string message;
  Location location;
  std::vector<std::string> modules;  // Paths of the submodules that run the line. The top module has none.
  std::vector<ChainStep> chain;
  std::vector<std::string> breaks;    // Those of the chosen targets that it breaks.
  std::vector<std::string> curedFor;  // Those of them for which lowering cures it.
  std::string help;
  std::vector<std::string> models;  // The files that hold it, if it was found in files.
};

struct LintReport {
  std::vector<Finding> findings;   // One for each rule and source line, in source order.
  std::vector<std::string> notes;  // What lint could not see, such as the branches that tracing removed.
};

LintReport lint(const torch::jit::Module& module, const LintOptions& options = {});
LintReport lint(torch::jit::Function& function, const LintOptions& options = {});

/// Runs none of the file's code and reads none of its weights. Throws Error if it cannot be read.
LintReport lintFile(const std::filesystem::path& path, const LintOptions& options = {});

}  // namespace cfopt

#pragma once

#include <torch/csrc/jit/api/module.h>

#include <iosfwd>
#include <optional>
#include <string>
#include <vector>

#include "cfopt/location.h"

namespace cfopt {

enum class Target : uint8_t {
  Vmap,   // Stock operators only, which torch.vmap can batch.
  Trace,  // No data-dependent prim::If or prim::Loop; may use the cf:: operators.
};

/// How Target::Trace lowers a branch. Target::Vmap always selects.
enum class Strategy : uint8_t { Auto, Select, Functional };

struct LowerOptions {
  Target target = Target::Vmap;
  Strategy strategy = Strategy::Auto;
  std::optional<std::string> method;               // Lower this method of the top module alone, rather than all.
  std::optional<std::vector<std::string>> passes;  // Run these, in this order, rather than the target's pipeline.
  bool shareState = false;                         // lower() shares the weights and buffers rather than copy them.
  std::ostream* printAfterAll = nullptr;           // Gets the graph after each pass.
  std::ostream* timePasses = nullptr;              // Gets a table of the time in each pass.
  /// Lower `forward`, or `method`, for arguments of these dtypes and shapes alone. It then raises for any other.
  std::optional<std::vector<c10::IValue>> arguments;
};

/// Something that depends on tensor data and stayed as it was.
struct Remark {
  Location location;
  std::string reason;
  std::string remedy;
  bool concernsState = false;  // It is a change to an attribute, rather than control flow.
  /// It is about a size that follows the data, which export can follow, and lowering for known shapes can bound.
  bool concernsSize = false;

  /// "file:line: reason; remedy"
  std::string str() const;
};

struct Lowered {
  torch::jit::Module module;
  std::vector<Remark> remarks;
};

/// A lowered copy of `module`, with its own weights. Every method of every submodule is rewritten.
Lowered lower(const torch::jit::Module& module, const LowerOptions& options = {});

/// Lowers `module` itself, which saves a copy of the weights. Other instances of its types change with it.
std::vector<Remark> lowerInPlace(torch::jit::Module& module, const LowerOptions& options = {});

/// The names that LowerOptions::passes takes, in the order of the target's pipeline.
std::vector<std::string> passNames(Target target);

}  // namespace cfopt

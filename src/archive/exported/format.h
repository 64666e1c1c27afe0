// The small parts of the JSON in a .pt2 file. PyTorch defines it in torch/_export/serde/schema.py.
#pragma once

#include <nlohmann/json.hpp>

#include "support/jit.h"

namespace cfopt::exported {

using Json = nlohmann::json;
using Member = std::pair<std::string, const Json&>;

/// Throws Error for text that nests too deeply to be walked by recursion.
Json parseJson(const std::string& text);

/// A union is written as an object with one member.
Member memberOf(const Json& oneOf);

at::ScalarType dtypeOf(const Json& code);
c10::Device deviceOf(const Json& device);

/// An operand or a result: a named value of the graph, a constant, a graph, or a list.
class Argument {
 public:
  explicit Argument(const Json& oneOf) : Argument(memberOf(oneOf)) {}

  /// Empty unless it is a value of the graph.
  const std::string& name() const { return name_; }
  bool isList() const { return kind_.ends_with('s'); }
  /// Those of a list, or else itself.
  std::vector<Argument> elements() const;
  /// These two are for what is not a list. They throw Error for what TorchScript cannot hold.
  IValue constant() const;
  TypePtr type() const;
  const Json& graph() const { return value_->at("graph"); }

 private:
  explicit Argument(const Member& member);

  std::string kind_;
  const Json* value_;
  std::string name_;
};

}  // namespace cfopt::exported

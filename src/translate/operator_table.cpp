#include "translate/operator_table.h"

#include <sstream>

namespace cfopt::translate {
namespace {

using OperatorMap = std::unordered_map<Symbol, Translator>;

OperatorMap mapOf(std::initializer_list<OperatorRows> groups) {
  OperatorMap map;
  for (const OperatorRows& rows : groups) {
    for (const OperatorRow& row : rows) {
      for (const Symbol kind : symbolsIn(row.names)) {
        TORCH_INTERNAL_ASSERT(map.emplace(kind, row.translate).second, "two rows for ", kind.toQualString());
      }
    }
  }
  return map;
}

const OperatorMap& tensorOperators() {
  static const OperatorMap map = mapOf(
      {elementwiseRows(), factoryRows(), indexingRows(), matrixRows(), movementRows(), orderRows(), reductionRows()});
  return map;
}

const OperatorMap& numberOperators() {
  static const OperatorMap map = mapOf({numberRows()});
  return map;
}

const Translator* findIn(const OperatorMap& map, Symbol kind) {
  const auto found = map.find(kind);
  return found != map.end() ? &found->second : nullptr;
}

}  // namespace

const Translator* findTensorOperator(Symbol kind) {
  if (const Translator* row = findIn(tensorOperators(), kind)) return row;
  const std::string name = kind.toQualString();
  if (!name.ends_with('_') || name.ends_with("__")) return nullptr;
  return findIn(tensorOperators(), Symbol::fromQualString(name.substr(0, name.size() - 1)));
}

const Translator* findNumberOperator(Symbol kind) {
  return findIn(numberOperators(), kind);
}

std::vector<Symbol> symbolsIn(std::string_view names) {
  std::vector<Symbol> symbols;
  std::istringstream words{std::string(names)};
  for (std::string name; words >> name;) {
    symbols.push_back(name.find("::") != std::string::npos ? Symbol::fromQualString(name) : Symbol::aten(name));
  }
  return symbols;
}

std::vector<std::string> translatedOperators() {
  std::set<std::string> names;
  for (const OperatorMap* map : {&tensorOperators(), &numberOperators()}) {
    for (const auto& entry : *map) names.insert(entry.first.toQualString());
  }
  return {names.begin(), names.end()};
}

}  // namespace cfopt::translate

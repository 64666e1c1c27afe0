#include "operators/operators.h"

#include <torch/csrc/jit/ir/constants.h>

#include <algorithm>
#include <ranges>
#include <unordered_map>

#include "operators/families/families.h"
#include "operators/numbers.h"
#include "operators/script_library.h"
#include "support/per_process.h"
#include "support/symbols.h"

namespace cfopt {
namespace {

auto words(std::string_view text) {
  return text | std::views::split(' ') |
         std::views::transform([](auto word) { return std::string_view(word.begin(), word.end()); });
}

struct Table {
  Table() {
    using namespace forms;
    for (const auto family : {arithmeticRows, logicRows, functionRows, activationRows, factoryRows, drawRows, queryRows,
                              movementRows, indexingRows, reductionRows, orderRows, matrixRows, storeRows,
                              normalisationRows, linearSystemRows, lossRows}) {
      std::ranges::move(family(), std::back_inserter(rows));
    }
    for (const Operator& row : rows) {
      for (const std::string_view name : words(row.names)) {
        const size_t colon = name.rfind(':');
        TORCH_INTERNAL_ASSERT(byName.emplace(name.substr(colon + 1), &row).second, "two rows for ", name);
        byQualifiedName.emplace(c10::str(colon == std::string_view::npos ? "aten::" : "", name), &row);
      }
    }
  }

  std::vector<Operator> rows;
  std::unordered_map<std::string_view, const Operator*> byName;
  std::map<std::string, const Operator*> byQualifiedName;
};

const Table& table() {
  static const Table made;
  return made;
}

struct OperatorScripts : ScriptLibrary {
  OperatorScripts() : ScriptLibrary(source()) {}

  static std::string source() {
    std::string text = kNumberScripts;
    for (const Operator& row : table().rows) {
      if (const auto* script = std::get_if<const char*>(&row.kernel)) text += c10::str("\n", *script);
      if (row.draw != nullptr) text += row.draw;
    }
    return text;
  }
};

bool isNoneOrMissing(const Value* value) {
  return value == nullptr || value->mustBeNone();
}

}  // namespace

torch::jit::Function* findOperatorScript(const std::string& name) {
  return perProcess<OperatorScripts>().find(name);
}

torch::jit::Function* Operator::decomposition() const {
  if (!std::holds_alternative<const char*>(kernel)) return nullptr;
  const std::string_view text = std::get<const char*>(kernel);
  const size_t start = text.find("def ") + 4;
  return findOperatorScript(std::string(text.substr(start, text.find('(') - start)));
}

std::vector<torch::jit::Function*> Operator::drawFunctions() const {
  std::vector<torch::jit::Function*> functions;
  const std::string_view text = draw;
  for (size_t start = 0; (start = text.find("def draw_", start)) != std::string_view::npos;) {
    start += 4;
    functions.push_back(findOperatorScript(std::string(text.substr(start, text.find('(', start) - start))));
  }
  return functions;
}

const std::map<std::string, const Operator*>& allOperators() {
  return table().byQualifiedName;
}

std::string_view pureName(Symbol kind) {
  std::string_view name = kind.toUnqualString();
  if (name.ends_with('_') && !name.ends_with("__")) name.remove_suffix(1);
  return name;
}

const Operator& operatorOf(Symbol kind) {
  static const Operator unlisted;
  if (!kind.is_aten() && !kind.is_prim() && !cf::isOurs(kind)) return unlisted;
  const auto row = table().byName.find(pureName(kind));
  return row == table().byName.end() || kind == cf::size ? unlisted : *row->second;
}

Value* argumentNamed(const Node* node, std::string_view name) {
  const c10::FunctionSchema* schema = node->maybeSchema();
  const auto index = schema != nullptr ? schema->argumentIndexWithName(name) : std::nullopt;
  return index && static_cast<size_t>(*index) < node->inputs().size() ? node->input(*index) : nullptr;
}

std::vector<size_t> guardedInputs(const Node* node) {
  std::vector<size_t> inputs;
  const Guard& guard = operatorOf(node).guard;
  const c10::FunctionSchema* schema = guard.kind == Guard::None ? nullptr : node->maybeSchema();
  if (schema == nullptr) return inputs;
  for (std::string_view name : words(guard.arguments)) {
    if (const auto index = schema->argumentIndexWithName(name)) inputs.push_back(*index);
  }
  return inputs;
}

bool isRunningStatistic(const Node* node, const Value* operand) {
  return operand == argumentNamed(node, "running_mean") || operand == argumentNamed(node, "running_var");
}

bool readsTensorElements(const Node* node) {
  if (node->inputs().empty() || !(isTensor(node->input(0)) || isTensorList(node->input(0)))) return false;
  const bool comparesLists = has(node, kGivesMask) && isPythonNumber(node->outputs()[0]);
  return has(node, kReadsData) || comparesLists;
}

bool takesOnlyTypeOf(const Node* node, size_t input) {
  if (input != 1 || !node->kind().is_aten() || !isTensor(node->input(1))) return false;
  return node->kind() == aten::to || pureName(node).ends_with("_as");
}

std::vector<Value*> sizingOperands(const Node* node, IsMask atLeast) {
  if (!has(node, kShapeFromData)) return {};
  const std::string_view name = pureName(node);
  if (name == "where" && node->inputs().size() > 1) return {};
  if (name == "one_hot" && torch::jit::constant_as<int64_t>(node->input(1)) != -1) return {};
  if (name == "tensor_split" && !isTensor(node->input(1))) return {};
  if (name == "masked_select" || name == "tensor_split" || name == "_pack_padded_sequence" ||
      name == "_pad_packed_sequence") {
    return {node->input(1)};
  }
  if (name == "repeat_interleave") {
    Value* repeats = argumentNamed(node, "repeats");
    if (!isTensor(repeats) || !isNoneOrMissing(argumentNamed(node, "output_size"))) return {};
    return {repeats};
  }
  if (!isTensor(node->input(0))) return {};
  if (name != "index") return {node->input(0)};
  std::vector<Value*> masks;
  if (Node* list = node->input(1)->node(); list->kind() == prim::ListConstruct) {
    for (Value* index : list->inputs()) {
      if (isMask(index) >= atLeast) masks.push_back(index);
    }
  }
  return masks;
}

}  // namespace cfopt

#include "passes/support/region_format.h"

#include <torch/csrc/jit/ir/constants.h>

#include <bit>
#include <nlohmann/json.hpp>

#include "cfopt/error.h"
#include "support/errors.h"
#include "support/limits.h"
#include "support/location.h"
#include "support/symbols.h"

namespace cfopt {
namespace {

using Json = nlohmann::json;
using c10::TypeKind;

const std::map<std::string, TypePtr> kLeafTypes = {
    {"Tensor", c10::TensorType::get()}, {"int", c10::IntType::get()},         {"float", c10::FloatType::get()},
    {"bool", c10::BoolType::get()},     {"number", c10::NumberType::get()},   {"str", c10::StringType::get()},
    {"None", c10::NoneType::get()},     {"Device", c10::DeviceObjType::get()}};

const std::map<TypeKind, std::string> kContainerNames = {{TypeKind::ListType, "List"},
                                                         {TypeKind::OptionalType, "Optional"},
                                                         {TypeKind::TupleType, "Tuple"},
                                                         {TypeKind::DictType, "Dict"}};

/// Null if the type is not storable.
Json writeType(const TypePtr& type) {
  const TypeKind kind = type->kind() == TypeKind::SymIntType ? TypeKind::IntType : type->kind();
  for (const auto& [name, leaf] : kLeafTypes) {
    if (leaf->kind() == kind) return name;
  }
  const auto tuple = type->cast<c10::TupleType>();
  if (!kContainerNames.contains(kind) || (tuple && tuple->name())) return nullptr;
  Json parts = Json::array({kContainerNames.at(kind)});
  for (const TypePtr& contained : type->containedTypes()) {
    parts.push_back(writeType(contained));
    if (parts.back().is_null()) return nullptr;
  }
  return parts;
}

TypePtr readType(const Json& json) {
  if (json.is_string()) return kLeafTypes.at(json);
  std::vector<TypePtr> parts;
  for (size_t i = 1; i < json.size(); ++i) parts.push_back(readType(json.at(i)));
  const std::string name = json.at(0);
  if (name == "List") return c10::ListType::create(parts.at(0));
  if (name == "Optional") return c10::OptionalType::create(parts.at(0));
  if (name == "Dict") return c10::DictType::create(parts.at(0), parts.at(1));
  TORCH_CHECK(name == "Tuple", "unknown type ", name);
  return c10::TupleType::create(std::move(parts));
}

Json writeConstant(const IValue& value) {
  if (value.isNone()) return nullptr;
  if (value.isBool()) return value.toBool();
  if (value.isInt()) return value.toInt();
  if (value.isString()) return value.toStringRef();
  if (value.isDouble()) return {{"bits", std::bit_cast<uint64_t>(value.toDouble())}};
  if (value.isDevice()) return value.toDevice().str();
  Json elements = Json::array();
  for (const IValue& element : value.isList() ? value.toListRef() : value.toTupleRef().elements().asArrayRef()) {
    elements.push_back(writeConstant(element));
  }
  return elements;
}

IValue readConstant(const Json& json, const TypePtr& type) {
  const TypeKind kind = type->kind();
  if (kind == TypeKind::OptionalType) return json.is_null() ? IValue() : readConstant(json, type->containedType(0));
  if (kind == TypeKind::NoneType) return {};
  if (kind == TypeKind::BoolType) return json.get<bool>();
  if (kind == TypeKind::StringType) return json.get<std::string>();
  if (kind == TypeKind::DeviceObjType) return c10::Device(json.get<std::string>());
  if (kind == TypeKind::IntType || (kind == TypeKind::NumberType && json.is_number())) return json.get<int64_t>();
  if (kind == TypeKind::FloatType || kind == TypeKind::NumberType)
    return std::bit_cast<double>(json.at("bits").get<uint64_t>());
  if (kind == TypeKind::ListType) {
    c10::impl::GenericList list(type->containedType(0));
    for (const Json& element : json) list.push_back(readConstant(element, type->containedType(0)));
    return list;
  }
  TORCH_CHECK(kind == TypeKind::TupleType, "a constant cannot be a ", type->repr_str());
  std::vector<IValue> elements;
  for (const TypePtr& element : type->containedTypes())
    elements.push_back(readConstant(json.at(elements.size()), element));
  return c10::ivalue::Tuple::create(std::move(elements));
}

class RegionWriter {
 public:
  Json write(Graph& graph) {
    Json body = writeBlock(graph.block());
    return {{"version", kRegionVersion}, {"places", places_}, {"graph", std::move(body)}};
  }

 private:
  Json define(at::ArrayRef<Value*> values) {
    Json types = Json::array();
    for (Value* value : values) {
      numbers_.emplace(value, numbers_.size());
      types.push_back(writeType(value->type()));
    }
    return types;
  }

  Json refer(at::ArrayRef<Value*> values) const {
    return c10::fmap(values, [&](Value* value) { return numbers_.at(value); });
  }

  Json writeBlock(Block* block) {
    Json json = {{"in", define(block->inputs())}, {"nodes", Json::array()}};
    for (Node* node : block->nodes()) json["nodes"].push_back(writeNode(node));
    json["out"] = refer(block->outputs());
    return json;
  }

  Json writeNode(Node* node) {
    Json json = {{"op", node->kind().toQualString()}, {"in", refer(node->inputs())}};
    for (Block* block : node->blocks()) json["blocks"].push_back(writeBlock(block));
    json["out"] = define(node->outputs());
    if (node->kind() == prim::Constant) {
      json["value"] = writeConstant(*torch::jit::toIValue(node->output()));
      return json;
    }
    if (node->hasAttribute(cf::balanced)) json["balanced"] = true;
    if (const Location at = locate(node); at.line > 0) {
      const Json place = {at.file, at.line, at.column, at.length, at.text};
      const auto [entry, isNew] = placeNumbers_.try_emplace(place, places_.size());
      if (isNew) places_.push_back(place);
      json["at"] = entry->second;
    }
    return json;
  }

  std::unordered_map<const Value*, size_t> numbers_;
  Json places_ = Json::array();
  std::map<Json, size_t> placeNumbers_;
};

class RegionReader {
 public:
  GraphPtr read(const Json& json) {
    for (const Json& place : json.at("places")) {
      const std::string text = place.at(4);
      const size_t start = std::min(place.at(2).get<size_t>() - 1, text.size());
      const size_t end = start + std::min(place.at(3).get<size_t>(), text.size() - start);
      ranges_.emplace_back(
          std::make_shared<torch::jit::Source>(text + "\n", place.at(0).get<std::string>(), place.at(1).get<size_t>()),
          start, end);
    }
    readBlock(json.at("graph"), graph_->block());
    graph_->lint();
    return graph_;
  }

 private:
  Value* refer(const Json& number) const {
    Value* value = values_.at(number.get<size_t>());
    TORCH_CHECK(value != nullptr, "a value is used outside its block");
    return value;
  }

  void readBlock(const Json& json, Block* block) {
    const size_t first = values_.size();
    for (const Json& type : json.at("in")) values_.push_back(block->addInput()->setType(readType(type)));
    for (const Json& node : json.at("nodes")) readNode(node, block);
    for (const Json& number : json.at("out")) block->registerOutput(refer(number));
    std::fill(values_.begin() + static_cast<ptrdiff_t>(first), values_.end(), nullptr);
  }

  void readNode(const Json& json, Block* block) {
    const Symbol kind = Symbol::fromQualString(json.at("op").get<std::string>());
    if (kind == prim::Constant) {
      const WithInsertPoint place(block);
      const TypePtr type = readType(json.at("out").at(0));
      values_.push_back(graph_->insertConstant(readConstant(json.at("value"), type))->setType(type));
      return;
    }
    Node* node = block->appendNode(graph_->create(kind, 0));
    for (const Json& number : json.at("in")) node->addInput(refer(number));
    if (json.contains("blocks")) {
      for (const Json& inner : json["blocks"]) readBlock(inner, node->addBlock());
    }
    for (const Json& type : json.at("out")) values_.push_back(node->addOutput()->setType(readType(type)));
    if (json.contains("balanced")) node->i_(cf::balanced, 1);
    if (json.contains("at")) node->setSourceRange(ranges_.at(json["at"].get<size_t>()));
    TORCH_CHECK(isWellFormed(node), kind.toQualString(), " has the wrong operands or results");
  }

  static bool fit(at::ArrayRef<Value*> values, at::ArrayRef<Value*> slots) {
    return std::ranges::equal(values, slots,
                              [](Value* value, Value* slot) { return value->type()->isSubtypeOf(*slot->type()); });
  }

  /// The interpreter trusts these counts, and would read past its stack.
  static bool isWellFormed(Node* node) {
    const auto inputs = node->inputs();
    const auto blocks = node->blocks();
    const auto isA = [](const Value* value, TypeKind kind) { return value->type()->kind() == kind; };
    const bool hasOneResult = node->outputs().size() == 1;
    if (node->kind() == prim::If) {
      const auto yieldsResults = [&](Block* side) {
        return side->inputs().empty() && fit(side->outputs(), node->outputs());
      };
      return inputs.size() == 1 && isA(inputs[0], TypeKind::BoolType) && blocks.size() == 2 &&
             std::ranges::all_of(blocks, yieldsResults);
    }
    if (node->kind() == prim::Loop) {
      if (inputs.size() < 2 || blocks.size() != 1 || blocks[0]->inputs().empty() || blocks[0]->outputs().empty())
        return false;
      const auto carried = blocks[0]->inputs().slice(1);
      return isA(inputs[0], TypeKind::IntType) && isA(inputs[1], TypeKind::BoolType) && fit(inputs.slice(2), carried) &&
             isA(blocks[0]->outputs()[0], TypeKind::BoolType) && fit(blocks[0]->outputs().slice(1), carried) &&
             fit(carried, node->outputs());
    }
    if (!blocks.empty()) return false;
    switch (node->kind()) {
      case prim::Uninitialized:
        return inputs.empty() && hasOneResult;
      case prim::unchecked_cast:
        return inputs.size() == 1 && hasOneResult;
      case prim::ListConstruct:
        return hasOneResult && isA(node->output(), TypeKind::ListType);
      case prim::DictConstruct:
        return hasOneResult && isA(node->output(), TypeKind::DictType) && inputs.size() % 2 == 0;
      case prim::TupleConstruct:
        return hasOneResult && isA(node->output(), TypeKind::TupleType) &&
               node->output()->type()->containedTypeSize() == inputs.size();
      case prim::ListUnpack:
        return inputs.size() == 1 && isA(inputs[0], TypeKind::ListType);
      case prim::TupleUnpack:
        return inputs.size() == 1 && isA(inputs[0], TypeKind::TupleType) &&
               inputs[0]->type()->containedTypeSize() == node->outputs().size();
      case prim::tolist:
        return inputs.size() == 3 && hasOneResult;
      default:
        return node->maybeSchema() != nullptr && node->schema().returns().size() == node->outputs().size() &&
               !node->schema().is_varret();
    }
  }

  GraphPtr graph_ = std::make_shared<Graph>();
  std::vector<Value*> values_;
  std::vector<torch::jit::SourceRange> ranges_;
};

bool takesAndGivesLists(const Graph& graph) {
  return std::ranges::equal(graph.inputs(), regionInputTypes(),
                            [](const Value* input, const TypePtr& type) { return *input->type() == *type; }) &&
         graph.outputs().size() == 1 && isTensorList(graph.outputs()[0]) &&
         graph.outputs()[0]->node()->kind() == prim::ListConstruct;
}

}  // namespace

bool isStorable(const TypePtr& type) {
  return !writeType(type).is_null();
}

std::string writeRegion(Graph& graph) {
  // ASCII, which is all that a string in saved TorchScript is sure to keep.
  return RegionWriter().write(graph).dump(-1, ' ', true, Json::error_handler_t::replace);
}

GraphPtr readRegion(std::string_view text) {
  try {
    const auto limitDepth = [](int depth, Json::parse_event_t /*event*/, Json& /*parsed*/) {
      TORCH_CHECK(static_cast<size_t>(depth) <= 5 * limits::kNesting, "it nests too deeply");
      return true;
    };
    const Json json = Json::parse(text, limitDepth);
    if (const int version = json.at("version"); version != kRegionVersion) {
      throw Error("this model holds a region of format version " + std::to_string(version) +
                  ", and this cf-opt reads version " + std::to_string(kRegionVersion) + "; upgrade cf-opt");
    }
    GraphPtr graph = RegionReader().read(json);
    TORCH_CHECK(takesAndGivesLists(*graph), "its signature is wrong");
    return graph;
  } catch (const Error&) {
    throw;
  } catch (const std::exception& error) {
    throw Error("the region of a cf:: operator is damaged (" + lastLineOf(error) + "); lower the original model again");
  }
}

}  // namespace cfopt

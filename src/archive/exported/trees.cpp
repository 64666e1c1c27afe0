#include "archive/exported/trees.h"

#include "archive/exported/numbers.h"
#include "cfopt/error.h"
#include "support/tree.h"

namespace cfopt::exported {
namespace {

TypePtr commonType(const std::vector<TypePtr>& types, const TypePtr& ifNone) {
  if (types.empty()) return ifNone;
  const bool areSame = std::ranges::all_of(types, [&](const TypePtr& type) { return *type == *types[0]; });
  return areSame ? types[0] : c10::AnyType::get();
}

/// A dict, and a class that is flattened as one, has its keys for a context.
std::optional<std::vector<IValue>> keysIn(const Json& spec) {
  const std::string context = spec.at("context").is_string() ? spec.at("context").get<std::string>() : "";
  if (!Json::accept(context)) return std::nullopt;
  const Json keys = parseJson(context);
  if (!keys.is_array() || keys.size() != spec.at("children_spec").size()) return std::nullopt;
  if (std::ranges::all_of(keys, &Json::is_string)) return c10::fmap<IValue>(keys.get<std::vector<std::string>>());
  if (std::ranges::all_of(keys, &Json::is_number_integer)) return c10::fmap<IValue>(keys.get<std::vector<int64_t>>());
  return std::nullopt;
}

Tree readSubtree(const Json& spec, const std::vector<TypePtr>& leafTypes, size_t& leavesRead, const Json& namedTuples) {
  if (spec.at("type").is_null()) return {leafTypes.at(leavesRead++), true};
  Tree tree;
  for (const Json& child : spec.at("children_spec")) {
    tree.keys.emplace_back(std::ssize(tree.children));
    tree.children.push_back(readSubtree(child, leafTypes, leavesRead, namedTuples));
  }
  const auto types = c10::fmap(tree.children, [](const Tree& child) { return child.type; });
  const std::string kind = spec.at("type");
  if (kind == "builtins.tuple" || kind.starts_with("torch.return_types.")) {
    tree.type = c10::TupleType::create(types);
  } else if (kind == "collections.namedtuple") {
    const std::vector<std::string> fields = namedTuples.at(spec.at("context").get<std::string>()).at("field_names");
    TORCH_CHECK(fields.size() == types.size(), "a named tuple does not have its fields");
    tree.type = c10::TupleType::createNamed("__torch__.cfopt.Fields", fields, types);
  } else if (kind == "builtins.list") {
    tree.type = c10::ListType::create(commonType(types, c10::TensorType::get()));
  } else if (const auto keys = keysIn(spec)) {
    tree.keys = *keys;
    tree.type = c10::DictType::create(keys->empty() ? c10::StringType::get() : keys->front().type(),
                                      commonType(types, c10::TensorType::get()));
  } else {
    throw Error("it takes or returns a " + kind +
                " that TorchScript has no type for; use tuples, lists, and dicts whose keys are all str or all int");
  }
  return tree;
}

Value* buildSubtree(const Emitter& emit, const Tree& tree, const std::vector<Value*>& leaves, size_t& leavesUsed) {
  if (tree.isLeaf) return leaves.at(leavesUsed++);
  const auto items =
      c10::fmap(tree.children, [&](const Tree& child) { return buildSubtree(emit, child, leaves, leavesUsed); });
  const auto parts = tree.type->containedTypes();
  if (tree.type->cast<c10::ListType>()) return emit.list(parts[0], items);
  if (const auto tuple = tree.type->cast<c10::TupleType>()) {
    return emit.insert(emit.graph().createTuple(items, tuple->schema() ? tuple : nullptr))->output();
  }
  const auto keys = c10::fmap(tree.keys, [&](const IValue& key) { return emit.constant(key); });
  return emit.insert(emit.graph().createDict(parts[0], parts[1], keys, items))->output();
}

Value* narrowedTo(const Emitter& emit, const TypePtr& type, Value* value, const std::string& name) {
  if (*value->type() == *type) return value;
  const std::string message =
      name + " must be of type " + type->annotation_str() + ", as when the program was exported";
  if (type->cast<c10::NoneType>()) {
    Value* none = emit.constant(IValue());
    require(emit, emit.op(aten::__is__, {value, none}), message);
    return none;
  }
  require(emit, emit.insert(emit.graph().createIsInstance(value, {type}))->output(), message);
  return emit.insert(emit.graph().create(prim::unchecked_cast, {value}))->output()->setType(type);
}

}  // namespace

Tree readTree(const std::string& spec, const std::vector<TypePtr>& leafTypes, const Json& namedTuples) {
  const Json versioned = parseJson(spec);
  TORCH_CHECK(versioned.at(0) == 1, "a pytree spec has an unknown version");
  size_t leavesRead = 0;
  Tree tree = readSubtree(versioned.at(1), leafTypes, leavesRead, namedTuples);
  TORCH_CHECK(leavesRead == leafTypes.size(), "a pytree spec has too few leaves");
  return tree;
}

IValue withInferredTypes(const IValue& tree) {
  if (!isBranch(tree)) return tree;
  const Stack children = c10::fmap(childrenOf(tree), withInferredTypes);
  if (tree.isTuple()) return withChildren(tree, children);
  const auto typeOf = [](const IValue& child) { return c10::unshapedType(child.type()); };
  const TypePtr common = commonType(c10::fmap(children, typeOf), c10::TensorType::get());
  if (tree.isList()) return withChildren(c10::impl::GenericList(common), children);
  const auto given = tree.toGenericDict();
  c10::impl::GenericDict dict(given.empty() ? c10::StringType::get() : given.begin()->key().type(), common);
  for (const auto& entry : given) dict.insert(entry.key(), children[dict.size()]);
  return dict;
}

Value* buildTree(const Emitter& emit, const Tree& tree, const std::vector<Value*>& leaves) {
  size_t leavesUsed = 0;
  return buildSubtree(emit, tree, leaves, leavesUsed);
}

std::vector<Leaf> takeApart(const Emitter& emit, const Tree& tree, Value* value, const std::string& name) {
  value = narrowedTo(emit, tree.type, value, name);
  if (tree.isLeaf) return {{value, ""}};
  const size_t count = tree.children.size();
  std::vector<Value*> items;
  if (tree.type->cast<c10::TupleType>()) {
    if (count > 0) items = emit.unpack(value);
  } else {
    require(emit, emit.op(aten::eq, {emit.op(aten::len, {value}), static_cast<int64_t>(count)}),
            c10::str(name, " must have ", count, " items, as when the program was exported"));
    for (const IValue& key : tree.keys) items.push_back(emit.op(aten::__getitem__, {value, key}));
  }
  std::vector<Leaf> leaves;
  for (size_t i = 0; i < count; ++i) {
    const IValue& key = tree.keys[i];
    const std::string step = key.isString() ? "['" + key.toStringRef() + "']" : c10::str('[', key.toInt(), ']');
    for (const Leaf& leaf : takeApart(emit, tree.children[i], items[i], name + step)) {
      leaves.push_back({leaf.value, step + leaf.path});
    }
  }
  return leaves;
}

}  // namespace cfopt::exported

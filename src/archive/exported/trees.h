// The tuples, lists and dicts around a program's inputs and outputs, which the file gives as pytree specs.
#pragma once

#include "archive/exported/format.h"
#include "passes/support/emitter.h"

namespace cfopt::exported {

struct Tree {
  TypePtr type;  // The items of a list or a dict are Any if they differ.
  bool isLeaf = false;
  std::vector<Tree> children;
  std::vector<IValue> keys;  // Of the children: a dict's own, or else positions.
};

struct Leaf {
  Value* value;
  std::string path;  // From the root, as in "['x'][0]".
};

/// `namedTuples` is the file's table of their fields. Throws Error for a class that TorchScript has no type for.
Tree readTree(const std::string& spec, const std::vector<TypePtr>& leafTypes, const Json& namedTuples);

Value* buildTree(const Emitter& emit, const Tree& tree, const std::vector<Value*>& leaves);

/// The leaves of `value`, with checks of whatever its type does not promise. `name` is for their messages.
std::vector<Leaf> takeApart(const Emitter& emit, const Tree& tree, Value* value, const std::string& name);

/// A value from a pickle, whose lists and dicts get the types that `readTree` gives to their like.
IValue withInferredTypes(const IValue& tree);

}  // namespace cfopt::exported

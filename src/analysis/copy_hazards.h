// Lowering turns some aliases into copies: the merge after a branch, or a row picked by data. That is invisible
// unless the memory is written later through one name and read through the other.
#pragma once

#include "analysis/aliases.h"

namespace cfopt {

/// Of the values that `becomesCopy` accepts, those whose copy the program could tell from the alias, each with a
/// write that would show it.
std::unordered_map<Value*, Node*> findCopyHazards(const Aliases& aliases,
                                                  const std::function<bool(Value*)>& becomesCopy);
/// Null if there is no hazard.
Node* firstWriteOf(const std::unordered_map<Value*, Node*>& hazards);

/// Whether `later` can run after `earlier` while `value`, which is in scope at both, stays the same.
bool canFollow(const Node* later, const Node* earlier, const Value* value);

/// Whether `value` is in scope at `node` and may be used after it.
bool isLiveAfter(const Value* value, const Node* node);

/// The If or Loop that merges `value`, be it a result or a carried parameter; otherwise null.
Node* mergingNode(Value* value);

}  // namespace cfopt

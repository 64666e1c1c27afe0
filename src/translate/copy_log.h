// A kernel copies a tensor where the original program merely gives it another name: at the end of an `if`, and from
// one trip of a loop to the next. That is faithful unless one name is written and the other is read afterwards.
#pragma once

#include <vector>

#include "support/jit.h"

namespace cfopt::translate {

struct CopyEvent {
  enum class Kind : uint8_t {
    Create,     // `buffer` now holds a new tensor.
    Rename,     // `buffer` now stands for `source` and nothing else.
    MayRename,  // `buffer` may also stand for `source`.
    Read,
    Write,
    BeginLoop,
    EndLoop,
  };

  Kind kind;
  int buffer = -1;
  int source = -1;
  const Node* node = nullptr;
};

/// In program order, the two sides of an `if` one after the other.
using CopyLog = std::vector<CopyEvent>;

/// Throws Refusal if a read may miss a write that was made under another name.
void requireFaithfulCopies(const CopyLog& log);

/// Whether `buffer` stands for another tensor, or another buffer stands for it.
bool takesPartInRenaming(const CopyLog& log, int buffer);

}  // namespace cfopt::translate

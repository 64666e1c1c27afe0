// The expressions that a .pt2 file holds as text: guards in Python, and sizes in SymPy's notation.
//
//   L['x'].size()[0] % 2 == 0        Add(Symbol('s0', integer=True), Integer(1))
#pragma once

#include "passes/support/emitter.h"

namespace cfopt::exported {

/// By symbol, as in "s0", or by path, as in "L['x'][0]".
using NamedValues = std::map<std::string, Value*>;

/// Throws Error for what it cannot read.
Value* emitExpression(const Emitter& emit, const std::string& text, const NamedValues& names);

/// The symbols in a size or a range, such as "s0" and "u1".
std::set<std::string> symbolsOf(const std::string& text);

}  // namespace cfopt::exported

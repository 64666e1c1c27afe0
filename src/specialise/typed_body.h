#pragma once

#include "specialise/program.h"

namespace cfopt {

struct BodyOptions {
  bool takesAnyNumbers = false;  // The Python numbers among the arguments may differ.
  bool isLowered = false;        // Such a program selects between absent values too, so they become zeros.
  bool boundsSizes = false;      // Where there is no typed graph without that.
  bool givesRagged = false;      // The size of a result may then follow the data.
};

struct TypedBody {
  GraphPtr graph;
  bool hasBounds;
};

/// The program's typed graph for PyTorch, as a body for its function: it takes the same arguments, raises unless they
/// and the module's state are like these, and reads them out of their containers. Throws Refusal.
TypedBody typedBody(const Program& program, Stack arguments, BodyOptions wanted);

}  // namespace cfopt

#include "passes/passes.h"
#include "cfopt/error.h"
namespace cfopt {
void expandOperators(const GraphPtr&, PassContext&) {}
void chooseStrategy(const GraphPtr&, PassContext&) { throw Error("the trace target is not built yet"); }
void writesAsResults(const GraphPtr&, PassContext&) {}
void outlineRegions(const GraphPtr&, PassContext&) {}
}

// The text of --spec and --in-dims. Both parsers throw Error, naming the entry that is wrong.
#pragma once

#include <ATen/core/ivalue.h>

#include <optional>
#include <string_view>
#include <vector>

#include "cfopt/vmap.h"

namespace cfopt::tool {

/// "f32[2,3],i64[],0.5,none": a tensor of that dtype and shape, whose elements mean nothing, or else that very value.
std::vector<c10::IValue> parseSpec(std::string_view text);

/// "0,none": one entry for each argument. A single entry, or none, serves for all.
BatchDims parseInDims(std::string_view text);

}  // namespace cfopt::tool

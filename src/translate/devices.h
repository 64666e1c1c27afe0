// A kernel holds all its tensors on one device, whatever the typed graph says of them.
#pragma once

#include "specialise/specialise.h"

namespace cfopt::translate {

/// Throws Refusal if the graph makes a tensor on another device than that and the CPU. So it does if an argument from
/// the CPU meets a tensor on the GPU where PyTorch would raise. What the program makes itself may meet any.
void requireOneDevice(const TypedGraph& typed, c10::Device device);

/// For a graph that was specialised with the GPU as the default: a result that owes nothing to a tensor there is marked
/// as on the CPU, where the program makes it.
void leaveUnmixedResultsOnCpu(TypedGraph& typed);

}  // namespace cfopt::translate

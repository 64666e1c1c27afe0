// The lanes of a backward kernel go back in step, and cannot be refilled. But the forward pass has counted each
// sample's trips, so the samples can be put in an order in which neighbours end together.
#pragma once

#include "runtime/launcher.h"
#include "specialise/signature.h"

namespace cfopt {

/// The samples by rising trips, if that saves more than moving the Batched leaves there, and their gradients back,
/// costs.
std::optional<at::Tensor> orderByTrips(const at::Tensor& trips, const Pace& pace, const Signature& signature);

}  // namespace cfopt

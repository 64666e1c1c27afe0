#pragma once

#include <map>
#include <string>
#include <string_view>

namespace cfopt {

/// The device that each storage of a TorchScript pickle was saved from, by the storage's key. libtorch's unpickler
/// either moves a tensor there or forgets it. Reads as far as the pickle is well formed.
std::map<std::string, std::string> storageDevices(std::string_view pickle);

}  // namespace cfopt

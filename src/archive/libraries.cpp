#include "archive/libraries.h"

#include <dlfcn.h>

#include <filesystem>

#include "cfopt/error.h"

namespace cfopt {

void loadOperatorLibrary(const std::string& path) {
  // dlopen searches the system's folders for a bare name, and never the current one.
  const std::string file = std::filesystem::exists(path) ? std::filesystem::absolute(path).string() : path;
  if (dlopen(file.c_str(), RTLD_LAZY | RTLD_GLOBAL) != nullptr) return;
  throw Error("cannot load the library " + path + ": " + dlerror() +
              "; give a shared library built for this version of PyTorch");
}

}  // namespace cfopt

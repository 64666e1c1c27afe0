#pragma once

#include "archive/file_kind.h"
#include "archive/module_reader.h"
#include "cfopt/archive.h"

namespace cfopt {

/// "uses NAME, which is not loaded", and the remedy.
std::string usesMissingOperator(const std::string& name);

/// Opens the model for `read`. What libtorch throws, such as for a missing operator, becomes an Error of one line.
Archive readModelFile(const std::filesystem::path& path, const std::function<Archive(ZipReader&, ModelFormat)>& read);

}  // namespace cfopt

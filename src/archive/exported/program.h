// Reads what torch.export.save writes as an ordinary module, without Python, and without running anything in it.
//
//   format         the JSON's unions, enums and arguments
//   weights        parameters, buffers and constants
//   parameters     the arguments of `forward` and their checks; trees and expressions read their structure and guards
//   graph_reader   nodes and control flow; operators, numbers and no_grad give them their TorchScript forms
//   source_lines   each node's line, from its stack trace
#pragma once

#include "archive/module_reader.h"
#include "cfopt/archive.h"

namespace cfopt::exported {

/// The memory of a record, such as "data/weights/weight_0", that was saved from the device.
using ReadStorage = std::function<c10::Storage(const std::string& record, c10::Device)>;

/// `file` names the archive in messages. Throws Error, with the cause and the remedy, if it cannot be read faithfully.
torch::jit::Module readProgram(ZipReader& zip, const std::string& file, const ReadStorage& readStorage);

}  // namespace cfopt::exported

namespace cfopt {

/// With its weights and its extra files.
Archive loadExported(ZipReader& zip, const std::string& name);

}  // namespace cfopt

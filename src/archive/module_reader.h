#pragma once

#include <caffe2/serialize/inline_container.h>
#include <torch/csrc/jit/api/module.h>
#include <torch/csrc/jit/serialization/unpickler.h>

namespace cfopt {

using ZipReader = caffe2::serialize::PyTorchStreamReader;

/// The bytes of a record of the archive, such as "data.pkl".
std::string recordText(ZipReader& zip, const std::string& name);

inline c10::Storage storageOf(at::DataPtr memory, size_t size) {
  return {c10::Storage::use_byte_size_t(), size, std::move(memory)};
}

/// As torch::jit::load onto the CPU, but the caller builds each object from its state, and supplies the memory of each
/// storage by the name of its record, such as "data/3".
torch::jit::Module readModule(ZipReader& zip, const torch::jit::ObjLoader& buildObject,
                              const std::function<at::DataPtr(const std::string&)>& readStorage);

}  // namespace cfopt

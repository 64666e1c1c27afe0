#include "archive/module_reader.h"

#include <torch/csrc/jit/operator_upgraders/upgraders_entry.h>
#include <torch/csrc/jit/serialization/import_source.h>

#include <algorithm>

#include "archive/source_map.h"

namespace cfopt {
namespace {

std::shared_ptr<torch::jit::Source> readCode(ZipReader& zip, std::string qualifier) {
  std::ranges::replace(qualifier, '.', '/');
  const std::string name = "code/" + qualifier + ".py";
  if (!zip.hasRecord(name)) return nullptr;
  const std::string mapName = name + ".debug_pkl";
  return std::make_shared<torch::jit::Source>(
      recordText(zip, name), name, 1, zip.hasRecord(mapName) ? readSourceMap(recordText(zip, mapName)) : nullptr);
}

}  // namespace

std::string recordText(ZipReader& zip, const std::string& name) {
  const auto [bytes, size] = zip.getRecord(name);
  return {static_cast<const char*>(bytes.get()), size};
}

torch::jit::Module readModule(ZipReader& zip, const torch::jit::ObjLoader& buildObject,
                              const std::function<at::DataPtr(const std::string&)>& readStorage) {
  torch::jit::populate_upgraders_graph_map();  // For operators that have changed since the archive was saved.
  const auto unit = std::make_shared<torch::jit::CompilationUnit>();
  std::vector<c10::IValue> constants;
  const torch::jit::SourceImporter importer(
      unit, &constants, [&](const std::string& name) { return readCode(zip, name); }, zip.version());
  const auto readPickle = [&](const std::string& name) {
    std::istringstream pickle(recordText(zip, name + ".pkl"));
    torch::jit::Unpickler unpickler(
        [&](char* buffer, size_t size) { return pickle.read(buffer, static_cast<std::streamsize>(size)).gcount(); },
        [&](const c10::QualifiedName& type) { return c10::StrongTypePtr(unit, importer.loadType(type)); }, buildObject,
        [&](const std::string& key) { return readStorage(name + "/" + key); }, at::kCPU);
    unpickler.set_version(zip.version());
    return unpickler.parse_ivalue();
  };
  constants = readPickle("constants").toTupleRef().elements().vec();
  return readPickle("data").toModule();
}

}  // namespace cfopt

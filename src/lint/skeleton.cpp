#include "lint/skeleton.h"

#include <caffe2/serialize/inline_container.h>
#include <sys/mman.h>
#include <torch/csrc/jit/serialization/import_source.h>
#include <torch/csrc/jit/serialization/unpickler.h>

#include <algorithm>

#include "archive/file_kind.h"
#include "archive/load_errors.h"
#include "lint/source_map.h"
#include "support/jit.h"

namespace cfopt::linter {
namespace {

/// Zeros that the system backs with memory only if they are written.
at::DataPtr untouchedZeros(size_t size) {
  using Mapping = std::span<char>;
  size = std::max<size_t>(size, 1);
  void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) throw std::bad_alloc();
  const auto release = [](void* context) {
    const std::unique_ptr<Mapping> mapping(static_cast<Mapping*>(context));
    munmap(mapping->data(), mapping->size());
  };
  return {start, new Mapping(static_cast<char*>(start), size), release, at::kCPU};
}

c10::intrusive_ptr<c10::ivalue::Object> objectWithoutSetState(const c10::StrongTypePtr& type, const IValue& state) {
  const auto& layout = type.type_->expectRef<c10::ClassType>();
  auto object = c10::ivalue::Object::create(type, layout.numAttributes());
  if (layout.hasMethod("__setstate__")) return object;
  const auto attributes = state.toGenericDict();
  for (size_t slot = 0; slot < layout.numAttributes(); ++slot) {
    object->setSlot(slot, attributes.at(layout.getAttributeName(slot)));
  }
  return object;
}

class SkeletonLoader {
 public:
  explicit SkeletonLoader(const std::filesystem::path& path)
      : reader_(path.string()),
        importer_(unit_, &constants_, [this](const std::string& name) { return readCode(name); }, reader_.version()) {}

  torch::jit::Module load() {
    constants_ = readPickle("constants").toTupleRef().elements().vec();
    return readPickle("data").toModule();
  }

 private:
  std::string readRecord(const std::string& name) {
    const auto [bytes, size] = reader_.getRecord(name);
    return {static_cast<const char*>(bytes.get()), size};
  }

  std::shared_ptr<torch::jit::Source> readCode(std::string qualifier) {
    std::ranges::replace(qualifier, '.', '/');
    const std::string name = "code/" + qualifier + ".py";
    if (!reader_.hasRecord(name)) return nullptr;
    const std::string mapName = name + ".debug_pkl";
    return std::make_shared<torch::jit::Source>(
        readRecord(name), name, 1, reader_.hasRecord(mapName) ? readSourceMap(readRecord(mapName)) : nullptr);
  }

  IValue readPickle(const std::string& name) {
    std::istringstream pickle(readRecord(name + ".pkl"));
    torch::jit::Unpickler unpickler(
        [&](char* buffer, size_t size) { return pickle.read(buffer, static_cast<std::streamsize>(size)).gcount(); },
        [&](const c10::QualifiedName& type) { return c10::StrongTypePtr(unit_, importer_.loadType(type)); },
        objectWithoutSetState,
        [&](const std::string& key) { return untouchedZeros(reader_.getRecordSize(name + "/" + key)); }, at::kCPU);
    unpickler.set_version(reader_.version());
    return unpickler.parse_ivalue();
  }

  caffe2::serialize::PyTorchStreamReader reader_;
  std::shared_ptr<torch::jit::CompilationUnit> unit_ = std::make_shared<torch::jit::CompilationUnit>();
  std::vector<IValue> constants_;
  torch::jit::SourceImporter importer_;
};

}  // namespace

torch::jit::Module loadSkeleton(const std::filesystem::path& path) {
  requireTorchScript(path);
  try {
    return SkeletonLoader(path).load();
  } catch (const std::exception& error) {
    throwLoadError(path, error);
  }
}

}  // namespace cfopt::linter

#include "archive/exported/weights.h"

#include "cfopt/error.h"

namespace cfopt::exported {
namespace {

std::vector<int64_t> integersIn(const Json& sizes) {
  std::vector<int64_t> integers;
  for (const Json& size : sizes) integers.push_back(size.at("as_int"));
  return integers;
}

at::Tensor tensorIn(const c10::Storage& storage, const Json& facts) {
  const at::Tensor whole = at::empty({0}, at::dtype(dtypeOf(facts.at("dtype"))).device(storage.device())).set_(storage);
  // Unlike set_, as_strided checks that the storage is large enough.
  return whole
      .as_strided(integersIn(facts.at("sizes")), integersIn(facts.at("strides")),
                  facts.at("storage_offset").at("as_int").get<int64_t>())
      .variable_data()
      .set_requires_grad(facts.at("requires_grad"));
}

}  // namespace

torch::jit::Module emptyModule(const std::shared_ptr<torch::jit::CompilationUnit>& unit) {
  torch::jit::Module module(c10::QualifiedName("__torch__.cfopt.Exported"), unit, /*shouldMangle=*/true);
  module.register_attribute("training", c10::BoolType::get(), false);
  return module;
}

Weights::Weights(ZipReader& zip, const std::string& programName, const ReadStorage& readStorage)
    : zip_(zip), readStorage_(readStorage) {
  for (const char* kind : {"weights", "constants"}) {
    const std::string folder = c10::str("data/", kind, "/");
    if (zip.hasRecord(folder + programName + ".pt")) {
      throw Error("its weights are pickled, as an older PyTorch saved them; torch.export.load it and save it again");
    }
    tables_[folder] = parseJson(recordText(zip, c10::str(folder, programName, "_", kind, "_config.json"))).at("config");
  }
}

at::Tensor Weights::tensorNamed(const std::string& name) {
  const auto table = std::ranges::find_if(tables_, [&](const auto& each) { return each.second.contains(name); });
  TORCH_CHECK(table != tables_.end(), "the tensor ", name, " is missing");
  const Json& entry = table->second.at(name);
  if (entry.at("use_pickle").get<bool>()) {
    throw Error(name + " is a pickled object, such as a tensor subclass; export the model with plain tensors");
  }
  const Json& facts = entry.at("tensor_meta");
  const std::string record = table->first + entry.at("path_name").get<std::string>();
  const size_t bytes = zip_.getRecordSize(record);
  if (bytes == 0 && std::ranges::count(integersIn(facts.at("sizes")), 0) == 0) {
    throw Error(name + " was saved without its contents; export the model with real weights, not fake or meta ones");
  }
  if (!storages_.contains(record)) storages_[record] = readStorage_(record, deviceOf(facts.at("device")));
  at::Tensor& tensor = tensors_[record + facts.dump()];
  if (!tensor.defined()) tensor = tensorIn(storages_[record], facts);
  return tensor;
}

Value* Weights::add(const Emitter& emit, const torch::jit::Module& root, const std::string& kind, const Json& spec) {
  const c10::QualifiedName name(spec.at(kind + "_name").get<std::string>());
  torch::jit::Module owner = root;
  Value* value = emit.graph().inputs()[0];
  for (const std::string& step : name.atoms() | std::views::take(name.atoms().size() - 1)) {
    if (!owner.hasattr(step)) owner.register_module(step, emptyModule(root._ivalue()->compilation_unit()));
    owner = owner.attr(step).toModule();
    value = emit.insert(emit.graph().createGetAttr(value, step))->output();
  }
  // Every buffer of a ScriptModule is in its state_dict, so one that is not persistent is a plain attribute.
  owner.register_attribute(name.name(), c10::TensorType::get(), tensorNamed(name.qualifiedName()), kind == "parameter",
                           kind == "buffer" && spec.at("persistent").get<bool>());
  return emit.insert(emit.graph().createGetAttr(value, name.name()))->output();
}

}  // namespace cfopt::exported

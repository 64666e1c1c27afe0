#include "archive/arguments.h"

#include <torch/csrc/jit/serialization/export.h>
#include <torch/csrc/jit/serialization/import_read.h>
#include <torch/csrc/jit/serialization/pickle.h>

#include "archive/exported/trees.h"
#include "archive/file_kind.h"
#include "cfopt/error.h"
#include "support/errors.h"
#include "support/files.h"
#include "support/tree.h"

namespace cfopt {
namespace {

constexpr const char* kExampleAttribute = "_cfopt_example";

IValue readSavedValue(const std::filesystem::path& path) {
  requireSavedValues(path);
  const auto refuseClass = [](const c10::QualifiedName& name) -> c10::StrongTypePtr {
    throw Error("it holds a " + name.qualifiedName() + ", which would need code to load");
  };
  try {
    caffe2::serialize::PyTorchStreamReader reader(path.string());
    return torch::jit::readArchiveAndTensors("data", "", "", refuseClass, std::nullopt, at::kCPU, reader);
  } catch (const std::exception& error) {
    throw Error("cannot read the arguments in " + path.string() + ": " + lastLineOf(error) +
                "; save only tensors, numbers, strings, None, tuples, lists and dicts");
  }
}

/// Python's pickles leave the element types of containers open.
IValue retyped(const IValue& value, const TypePtr& type) {
  if (const auto optional = type->cast<c10::OptionalType>()) {
    return value.isNone() ? value : retyped(value, optional->getElementType());
  }
  if (type->cast<c10::AnyType>()) return exported::withInferredTypes(value);
  if (value.isInt() && type->cast<c10::FloatType>()) return static_cast<double>(value.toInt());
  const auto fitted = [](const IValue& element, const TypePtr& wanted) {
    IValue result = retyped(element, wanted);
    TORCH_CHECK(result.type()->isSubtypeOf(*wanted), "found ", result.type()->repr_str(), " for ", wanted->repr_str());
    return result;
  };
  if (const auto list = type->cast<c10::ListType>(); list && value.isList()) {
    c10::impl::GenericList result(list->getElementType());
    for (const IValue& element : value.toListRef()) result.push_back(fitted(element, list->getElementType()));
    return result;
  }
  if (const auto dict = type->cast<c10::DictType>(); dict && value.isGenericDict()) {
    c10::impl::GenericDict result(dict->getKeyType(), dict->getValueType());
    for (const auto& entry : value.toGenericDict()) {
      result.insert(fitted(entry.key(), dict->getKeyType()), fitted(entry.value(), dict->getValueType()));
    }
    return result;
  }
  const auto tuple = type->cast<c10::TupleType>();
  if (!tuple || !value.isTuple() || value.toTupleRef().size() != tuple->elements().size()) return value;
  std::vector<IValue> elements;
  for (const TypePtr& wanted : tuple->elements()) {
    elements.push_back(fitted(value.toTupleRef().elements()[elements.size()], wanted));
  }
  return c10::ivalue::Tuple::createNamed(std::move(elements), tuple);
}

}  // namespace

std::vector<torch::jit::Stack> loadArguments(const std::filesystem::path& path) {
  const IValue saved = readSavedValue(path);
  const std::vector<IValue> tuples = saved.isList() ? saved.toListRef().vec() : std::vector{saved};
  std::vector<torch::jit::Stack> calls;
  for (const IValue& tuple : tuples) {
    if (tuple.isTuple()) calls.push_back(tuple.toTupleRef().elements().vec());
  }
  if (calls.empty() || calls.size() != tuples.size()) {
    throw Error(path.string() + " holds neither a tuple of arguments nor a list of such tuples; write it with " +
                "torch.save((x, y), path), or torch.save((x,), path) for one argument");
  }
  return calls;
}

torch::jit::Stack fitArguments(torch::jit::Stack arguments, const c10::FunctionSchema& schema) {
  const auto& declared = schema.arguments();
  const bool hasSelf = !declared.empty() && declared[0].type()->cast<c10::ClassType>();
  const c10::FunctionSchema visible = schema.cloneWithArguments({declared.begin() + (hasSelf ? 1 : 0), declared.end()});
  try {
    for (size_t i = 0; i < std::min(arguments.size(), visible.arguments().size()); ++i) {
      arguments[i] = retyped(arguments[i], visible.arguments()[i].type());
    }
    visible.checkAndNormalizeInputs(arguments);
  } catch (const c10::Error& error) {
    const std::string message = messageOf(error);
    throw Error("the arguments do not fit " + c10::toString(visible) + ": " +
                message.substr(0, std::min(message.find('\n'), message.find(" Declaration:"))));
  }
  return arguments;
}

void setExample(torch::jit::Module& module, const torch::jit::Stack& arguments) {
  const auto& formals = module.get_method("forward").function().getSchema().arguments();
  const auto types = c10::fmap(c10::ArrayRef(formals).slice(1), [](const c10::Argument& each) { return each.type(); });
  const IValue example = mapLeaves(c10::ivalue::Tuple::create(arguments), [](const IValue& leaf) -> IValue {
    return leaf.isTensor() ? at::zeros({}, leaf.toTensor().scalar_type()).expand(leaf.toTensor().sizes()) : leaf;
  });
  module.register_attribute(kExampleAttribute, c10::TupleType::create(types), example);
}

std::optional<torch::jit::Stack> exampleOf(const torch::jit::Module& module, const torch::jit::Function& method) {
  if (method.name() != "forward" || !module.hasattr(kExampleAttribute)) return std::nullopt;
  return childrenOf(mapLeaves(module.attr(kExampleAttribute), [](const IValue& leaf) -> IValue {
    return leaf.isTensor() ? leaf.toTensor().contiguous() : leaf;
  }));
}

void saveValue(const IValue& value, const std::filesystem::path& path) {
  // Without the type tags of torch::jit::pickle_save, which are calls that torch.load refuses by default.
  std::string pickle;
  torch::jit::Pickler pickler([&](const char* bytes, size_t count) { pickle.append(bytes, count); }, nullptr, nullptr,
                              nullptr, nullptr, /*tag_aggregates=*/false);
  pickler.protocol();
  pickler.pushIValue(value);
  pickler.stop();
  writeZipAtomically(path, [&](const ZipSink& sink) {
    caffe2::serialize::PyTorchStreamWriter zip(sink);
    torch::jit::writeArchiveAndTensors("data", pickle.data(), pickle.size(), pickler.tensorData(), zip);
    zip.writeEndOfFile();
  });
}

}  // namespace cfopt

#include "archive/exported/program.h"

#include "archive/exported/graph_reader.h"
#include "archive/exported/parameters.h"
#include "archive/exported/source_lines.h"
#include "archive/exported/trees.h"
#include "archive/exported/weights.h"
#include "archive/methods.h"
#include "cfopt/error.h"
#include "support/errors.h"

namespace cfopt::exported {
namespace {

constexpr int kSchemaMajorVersion = 8;

std::string nameOfOnlyProgram(ZipReader& zip) {
  std::vector<std::string> names;
  bool isCompiled = false;
  for (const std::filesystem::path record : zip.getAllRecords()) {
    if (record.parent_path() == "models" && record.extension() == ".json") names.push_back(record.stem());
    isCompiled |= record.string().starts_with("data/aotinductor/");
  }
  if (names.size() == 1) return names[0];
  if (!names.empty()) throw Error("it holds several programs; save one of them with torch.export.save");
  throw Error(c10::str(isCompiled ? "it is an AOTInductor package, which holds machine code and" : "it holds",
                       " no graph; save the ExportedProgram itself with torch.export.save"));
}

void requireKnownVersion(const Json& program) {
  const int major = program.at("schema_version").at("major");
  if (major == kSchemaMajorVersion) return;
  throw Error(c10::str("its schema has version ", major, ", and cf-opt reads version ", kSchemaMajorVersion,
                       "; export the model again with the PyTorch that cf-opt was built for"));
}

class ForwardBuilder {
 public:
  ForwardBuilder(const Json& program, const std::string& file)
      : program_(program), exported_(program.at("graph_module")), module_(emptyModule(unit_)) {
    graph_->addInput("self")->setType(module_.type());
    graph_->return_node()->setSourceRange(rangeOfLine(file, 1, "<exported program>"));
  }

  torch::jit::Module build(Weights& weights) {
    const std::vector<Value*> inputs = readInputs(weights);
    const std::vector<Value*> results =
        storeMutations(readGraph(exported_.at("graph"), inputs, graph_->block(), unit_));
    const Tree tree =
        readTree(callSignatureOf(program_).at("out_spec"), c10::fmap(results, [](Value* each) { return each->type(); }),
                 exported_.at("treespec_namedtuple_fields"));
    graph_->registerOutput(buildTree(emit(), tree, results));

    torch::jit::Function* forward =
        unit_->create_function(c10::QualifiedName(*module_.type()->name(), "forward"), graph_);
    declared_.insert(declared_.begin(), c10::Argument("self", module_.type()));
    forward->setSchema({"forward", "", declared_, {c10::Argument("", tree.type)}});
    useSimpleExecutor(*forward);
    module_.type()->addMethod(forward);
    return module_;
  }

 private:
  Emitter emit() const { return Emitter::before(graph_->return_node()); }

  std::vector<Value*> readInputs(Weights& weights) {
    std::vector<Value*> inputs;  // Null for the user's, until they are all known.
    std::vector<Argument> userInputs;
    for (const Json& each : exported_.at("signature").at("input_specs")) {
      const auto [kind, spec] = memberOf(each);
      if (kind == "user_input" || kind == "constant_input") {
        userInputs.emplace_back(spec.at(kind == "user_input" ? "arg" : "value"));
        inputs.push_back(nullptr);
      } else if (kind == "parameter" || kind == "buffer" || kind == "tensor_constant") {
        inputs.push_back(weights.add(emit(), module_, kind, spec));
        state_[spec.at(kind + "_name")] = inputs.back();
      } else if (kind == "token") {
        inputs.push_back(emit().constant(IValue()));
      } else {
        throw Error("it holds a custom object, which only its own code can load; export the model with plain tensors");
      }
    }
    Parameters parameters = addParameters(emit(), program_, userInputs);
    declared_ = std::move(parameters.declared);
    size_t next = 0;
    for (Value*& input : inputs) {
      if (input != nullptr) continue;
      input = userInputs_[userInputs[next].name()] = parameters.leaves.at(next);
      ++next;
    }
    return inputs;
  }

  /// A functional program gives the new contents of what it writes as outputs. Returns the other outputs.
  std::vector<Value*> storeMutations(const std::vector<Value*>& outputs) {
    const Json& specs = exported_.at("signature").at("output_specs");
    TORCH_CHECK(specs.size() == outputs.size(), "the signature does not have the graph's outputs");
    std::vector<Value*> results;
    std::map<Value*, Value*> stored;
    for (size_t i = 0; i < outputs.size(); ++i) {
      const auto [kind, spec] = memberOf(specs.at(i));
      if (kind == "user_output") {
        results.push_back(stored.contains(outputs[i]) ? stored[outputs[i]] : outputs[i]);
      } else if (kind != "token") {
        stored[outputs[i]] = emit().op(aten::copy_, {targetOf(kind, spec), outputs[i]});
      }
    }
    return results;
  }

  Value* targetOf(const std::string& kind, const Json& spec) const {
    if (kind == "user_input_mutation") return userInputs_.at(spec.at("user_input_name"));
    if (kind == "buffer_mutation") return state_.at(spec.at("buffer_name"));
    if (kind == "parameter_mutation") return emit().op(aten::detach, {state_.at(spec.at("parameter_name"))});
    throw Error("it has an output of the kind `" + kind + "`; export the forward pass alone");
  }

  const Json& program_;
  const Json& exported_;
  std::shared_ptr<torch::jit::CompilationUnit> unit_ = std::make_shared<torch::jit::CompilationUnit>();
  GraphPtr graph_ = std::make_shared<Graph>();
  torch::jit::Module module_;
  std::vector<c10::Argument> declared_;
  std::map<std::string, Value*> state_;
  std::map<std::string, Value*> userInputs_;
};

}  // namespace

torch::jit::Module readProgram(ZipReader& zip, const std::string& file, const ReadStorage& readStorage) {
  try {
    const std::string name = nameOfOnlyProgram(zip);
    const Json program = parseJson(recordText(zip, "models/" + name + ".json"));
    requireKnownVersion(program);
    Weights weights(zip, name, readStorage);
    return ForwardBuilder(program, file).build(weights);
  } catch (const Error& error) {
    throw Error(file + " cannot be read: " + error.what());
  } catch (const std::exception& error) {
    std::string cause;
    std::istringstream message(messageOf(error));
    std::getline(message >> std::ws, cause);
    throw Error(file + " cannot be read: it is damaged, or from a newer PyTorch (" + cause + "); save it again");
  }
}

}  // namespace cfopt::exported

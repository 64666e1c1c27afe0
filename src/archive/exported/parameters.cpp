#include "archive/exported/parameters.h"

#include <torch/csrc/jit/ir/constants.h>

#include "archive/exported/expressions.h"
#include "archive/exported/numbers.h"
#include "archive/exported/trees.h"
#include "cfopt/error.h"

namespace cfopt::exported {
namespace {

constexpr const char* kAsExported = ", as when the program was exported";

class ArgumentChecks {
 public:
  ArgumentChecks(const Emitter& emit, const Json& program)
      : emit_(emit), program_(program), graph_(program.at("graph_module").at("graph")) {}

  /// A guard may name an argument by its parameter, by its place in *args or **kwargs, or by its place among all.
  void add(const Argument& input, const std::string& parameter, const Leaf& leaf) {
    const size_t split = std::min(parameter.rfind('_'), parameter.size() - 1);
    names_["L['" + parameter + "']" + leaf.path] = leaf.value;
    names_[c10::str("L['flat_args'][", count_++, "]")] = leaf.value;
    names_.emplace("L['kwargs']['" + parameter + "']" + leaf.path, leaf.value);
    names_.emplace("L['" + parameter.substr(0, split) + "'][" + parameter.substr(split + 1) + "]" + leaf.path,
                   leaf.value);

    const std::string name = parameter + leaf.path;
    if (input.name().empty()) {
      checkConstant(leaf.value, input.constant(), name);
    } else if (isTensor(leaf.value)) {
      checkTensor(leaf.value, graph_.at("tensor_values").at(input.name()), name);
    } else {
      addSize(leaf.value, graph_.at("sym_int_values").at(input.name()), name);
    }
  }

  void checkRelations() {
    // A size that is one symbol defines it, so those come first.
    std::ranges::stable_partition(sizes_, [](const Size& size) { return size.formula.starts_with("Symbol("); });
    for (const Size& size : sizes_) checkSize(size);
    for (const auto& [formula, range] : program_.at("range_constraints").items()) checkRange(formula, range);
    for (const std::string guard : program_.value("guards_code", Json::array())) {
      require(emit_, asNumberType(emit_, emitExpression(emit_, guard, names_), c10::BoolType::get()),
              "the arguments must satisfy " + guard + kAsExported);
    }
  }

 private:
  struct Size {
    Value* value;
    std::string formula;
    std::string name;
  };

  void requireEqual(Value* value, const Emitter::Argument& wanted, const std::string& message) const {
    require(emit_, emit_.op(aten::eq, {value, wanted}), message);
  }

  void checkConstant(Value* value, const IValue& wanted, const std::string& name) const {
    if (wanted.isNone()) return;  // Its type says so.
    const bool isNan = wanted.isDouble() && std::isnan(wanted.toDouble());
    require(
        emit_,
        isNan ? emit_.helper("is_same_float", {value, wanted}) : emit_.op(aten::eq, {value, literal(emit_, wanted)}),
        c10::str(name, " must be ", wanted, kAsExported,
                 wanted.isString() ? "" : "; pass a tensor for a number that varies"));
  }

  void checkTensor(Value* tensor, const Json& facts, const std::string& name) {
    const at::ScalarType dtype = dtypeOf(facts.at("dtype"));
    requireEqual(emit_.op(prim::dtype, {tensor}), IValue(dtype),
                 c10::str(name, " must have dtype torch.", c10::getDtypeNames(dtype).first, kAsExported));
    const Json& sizes = facts.at("sizes");
    std::vector<std::string> shape;
    for (const Json& size : sizes) shape.push_back(size.contains("as_int") ? size.at("as_int").dump() : "*");
    const std::string message = c10::str(name, " must have shape [", c10::Join(", ", shape), "]", kAsExported,
                                         "; name the sizes that vary in dynamic_shapes");
    requireEqual(emit_.op(aten::dim, {tensor}), std::ssize(shape), message);
    for (int64_t dim = 0; dim < std::ssize(shape); ++dim) {
      Value* size = emit_.op(aten::size, {tensor, dim});
      if (shape[dim] == "*") {
        addSize(size, sizes.at(dim), c10::str(name, ".shape[", dim, "]"));
      } else {
        requireEqual(size, sizes.at(dim).at("as_int").get<int64_t>(), message);
      }
    }
  }

  void addSize(Value* value, const Json& size, const std::string& name) {
    if (size.contains("as_int")) return checkConstant(value, size.at("as_int").get<int64_t>(), name);
    sizes_.push_back({value, size.at("as_expr").at("expr_str"), name});
  }

  void checkSize(const Size& size) {
    std::string others;
    for (const std::string& symbol : symbolsOf(size.formula)) {
      if (!names_.contains(symbol)) {
        sources_[symbol] = size.name;
        names_[symbol] = size.value;
        if (size.formula.starts_with("Symbol(")) return;
        names_[symbol] = solveLinear(size, symbol);
      } else {
        others += (others.empty() ? " given " : " and ") + sources_[symbol];
      }
    }
    requireEqual(size.value, emitExpression(emit_, size.formula, names_),
                 size.name + " is not a size that the program was exported for" + (others.empty() ? "" : "," + others));
  }

  /// A derived dimension is a * symbol + b.
  Value* solveLinear(const Size& size, const std::string& symbol) {
    const auto sizeAt = [&](int value) {
      names_[symbol] = emit_.constant(value);
      return emitExpression(emit_, size.formula, names_);
    };
    Value* offset = sizeAt(0);
    Value* slope = compute(emit_, "sub", {sizeAt(1), offset});
    return compute(emit_, "floordiv", {compute(emit_, "sub", {size.value, offset}), slope});
  }

  /// The graph itself asserts the ranges of numbers from data.
  void checkRange(const std::string& formula, const Json& range) const {
    const std::set<std::string> symbols = symbolsOf(formula);
    if (symbols.empty() || !std::ranges::all_of(symbols, [&](const auto& each) { return sources_.contains(each); }))
      return;
    const auto requireBound = [&](const char* comparison, const char* words, const Json& bound) {
      Value* value = emitExpression(emit_, formula, names_);
      const std::string& source = sources_.at(*symbols.begin());
      const auto size = std::ranges::find(sizes_, value, &Size::value);
      require(emit_, compute(emit_, comparison, {value, emit_.constant(bound.get<int64_t>())}),
              size != sizes_.end() ? c10::str(size->name, " must be ", words, bound, kAsExported)
                                   : source + " is outside the range that the program was exported for");
    };
    // Export writes 2 for a size with no lower bound, and PyTorch lets 0 and 1 through.
    if (const Json& least = range.at("min_val"); !least.is_null() && least > 2) requireBound("ge", "at least ", least);
    if (const Json& most = range.at("max_val"); !most.is_null()) requireBound("le", "at most ", most);
  }

  const Emitter& emit_;
  const Json& program_;
  const Json& graph_;
  NamedValues names_;
  std::map<std::string, std::string> sources_;  // By symbol, the size that defines it.
  std::vector<Size> sizes_;
  size_t count_ = 0;
};

/// Any other name would not load once it is saved.
bool isPlainName(const std::string& name) {
  const auto isPlain = [](unsigned char letter) {
    return letter < 128 && (std::isalnum(letter) != 0 || letter == '_');
  };
  return !name.empty() && (name[0] < '0' || name[0] > '9') && std::ranges::all_of(name, isPlain);
}

}  // namespace

const Json& callSignatureOf(const Json& program) {
  return program.at("graph_module").at("module_call_graph").at(0).at("signature");
}

Parameters addParameters(const Emitter& emit, const Json& program, const std::vector<Argument>& inputs) {
  const Json& signature = callSignatureOf(program);
  const Tree call =
      readTree(signature.at("in_spec"), c10::fmap(inputs, [](const Argument& each) { return each.type(); }),
               program.at("graph_module").at("treespec_namedtuple_fields"));
  const Json& names = signature.at("forward_arg_names");
  Parameters parameters;
  ArgumentChecks checks(emit, program);
  const auto add = [&](const Tree& tree, const std::string& name, bool isKeyword) {
    TORCH_CHECK(!name.empty(), "a parameter has no name");
    const size_t position = parameters.declared.size();
    Value* value =
        emit.graph().addInput(isPlainName(name) ? name : c10::str("argument_", position))->setType(tree.type);
    parameters.declared.emplace_back(name, tree.type, std::nullopt, std::nullopt, isKeyword);
    for (const Leaf& leaf : takeApart(emit, tree, value, name)) {
      checks.add(inputs.at(parameters.leaves.size()), name, leaf);
      parameters.leaves.push_back(leaf.value);
    }
  };
  for (const Tree& positional : call.children.at(0).children) {
    const size_t position = parameters.declared.size();
    add(positional, position < names.size() ? names.at(position).get<std::string>() : c10::str("arg_", position),
        false);
  }
  const Tree& keywords = call.children.at(1);
  for (size_t i = 0; i < keywords.children.size(); ++i) add(keywords.children[i], keywords.keys[i].toStringRef(), true);
  checks.checkRelations();
  return parameters;
}

}  // namespace cfopt::exported

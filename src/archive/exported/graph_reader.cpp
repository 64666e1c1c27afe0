#include "archive/exported/graph_reader.h"

#include "archive/exported/no_grad.h"
#include "archive/exported/numbers.h"
#include "archive/exported/operators.h"
#include "archive/exported/source_lines.h"
#include "cfopt/error.h"
#include "support/limits.h"
#include "support/location.h"

namespace cfopt::exported {
namespace {

using Values = std::vector<Value*>;
using torch::jit::SourceRange;

/// An Error that has its source line already.
struct LocatedError : Error {
  using Error::Error;
};

Values joined(Values first, at::ArrayRef<Value*> second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// A node that only wraps a graph has no stack trace of its own.
std::optional<SourceRange> lineOf(const Json& node) {
  if (auto line = rangeInTraceback(node.at("metadata").value("stack_trace", ""))) return line;
  for (const Json& input : node.at("inputs")) {
    if (!input.at("arg").contains("as_graph")) continue;
    const Argument argument(input.at("arg"));
    for (const Json& inner : argument.graph().at("nodes")) {
      if (auto line = lineOf(inner)) return line;
    }
  }
  return std::nullopt;
}

Value* asCondition(const Emitter& emit, Value* value) {
  return value->type()->cast<c10::BoolType>() ? value : emit.op(aten::Bool, {value});
}

void requireSameTypes(at::ArrayRef<Value*> first, at::ArrayRef<Value*> second) {
  TORCH_CHECK(std::ranges::equal(first, second, [](Value* a, Value* b) { return *a->type() == *b->type(); }),
              "the paths through a branch or a loop give values of different types");
}

/// A loop whose body has its counter, and as yet no outputs.
Node* startLoop(const Emitter& emit, Value* trips, Value* condition, const Values& carried) {
  Node* loop = emit.insert(emit.graph().create(prim::Loop, joined({trips, condition}, carried), 0));
  Block* body = loop->addBlock();
  body->addInput()->setType(c10::IntType::get());
  for (const Value* value : carried) {
    body->addInput()->setType(value->type());
    loop->addOutput()->setType(value->type());
  }
  return loop;
}

void finishLoop(Node* loop, Value* condition, const Values& carried) {
  requireSameTypes(loop->outputs(), carried);
  for (Value* value : joined({condition}, carried)) loop->blocks()[0]->registerOutput(value);
}

/// Reads one graph, whose names are its own.
class GraphReader {
 public:
  struct Shared {
    std::shared_ptr<torch::jit::CompilationUnit> unit;
    SourceRange wholeFile;
    size_t nodesRead = 0;
  };

  GraphReader(const Json& graph, Block* block, SourceRange outerLine, Shared& shared)
      : graph_(graph), block_(block), outerLine_(std::move(outerLine)), shared_(shared) {}

  Values read(const Values& inputs) {
    bind(graph_.at("inputs"), inputs);
    for (const Json& node : graph_.at("nodes")) {
      setLine(lineOf(node).value_or(outerLine_));
      try {
        bind(node.at("outputs"), readNode(node));
      } catch (const LocatedError&) {
        throw;
      } catch (const Error& error) {
        if (block_->return_node()->sourceRange() == shared_.wholeFile) throw;
        throw LocatedError(locateExactly(block_->return_node()).str() + ": " + error.what());
      }
    }
    setLine(outerLine_);
    Values outputs;
    for (const Json& output : graph_.at("outputs")) outputs = joined(std::move(outputs), valuesOf(Argument(output)));
    return outputs;
  }

 private:
  using Operands = std::vector<Argument>;

  /// The block's return node holds the line in hand.
  void setLine(const SourceRange& line) { block_->return_node()->setSourceRange(line); }
  Emitter emit() const { return Emitter::before(block_->return_node()); }

  void bind(const Json& arguments, const Values& values) {
    size_t count = 0;
    for (const Json& argument : arguments) {
      for (const Argument& element : Argument(argument).elements()) {
        if (!element.name().empty()) values_[element.name()] = values.at(count);
        ++count;
      }
    }
    TORCH_CHECK(values.size() <= count, "a node or a graph is given more values than it names");
  }

  Values valuesOf(const Argument& argument) const {
    return c10::fmap(argument.elements(), [&](const Argument& element) {
      if (element.name().empty()) return literal(emit(), element.constant());
      TORCH_CHECK(values_.contains(element.name()), "no node gives the value ", element.name());
      return values_.at(element.name());
    });
  }

  Values valuesFrom(const Operands& operands, size_t first) const {
    Values values;
    for (const Argument& operand : operands | std::views::drop(first)) values = joined(values, valuesOf(operand));
    return values;
  }

  Values readInto(Block* block, const Argument& graph, const Values& inputs) {
    return GraphReader(graph.graph(), block, block_->return_node()->sourceRange(), shared_).read(inputs);
  }

  Values readNode(const Json& node) {
    if (++shared_.nodesRead > limits::kGraphNodes) {
      throw Error(c10::str("it has more than ", limits::kGraphNodes,
                           " nodes, which is past cf-opt's limit; use a loop for repeated code"));
    }
    const std::string target = node.at("target");
    const c10::QualifiedName path(target);
    const bool isHigherOrder = path.prefix() == "torch.ops.higher_order";
    if (!isHigherOrder && target.starts_with("torch.ops.")) return readOperator(target, node);
    if (isHigherOrder && path.name() == "with_effects") return readWithEffects(node);

    Operands operands;
    for (const Json& input : node.at("inputs")) operands.emplace_back(input.at("arg"));
    const std::string& name = path.name();
    if (isHigherOrder) return readHigherOrder(name, operands);
    if (path.prefix() == "_operator" || path.prefix() == "math")
      return {compute(emit(), name, valuesFrom(operands, 0))};
    const bool isSymbolic = target.starts_with("torch.sym_") || target.starts_with("torch._sym_");
    return {compute(emit(), isSymbolic ? name.substr(name.find('_', 1) + 1) : target, valuesFrom(operands, 0))};
  }

  /// An operator that takes a token first, and gives one first. The order of the nodes does what tokens do.
  Values readWithEffects(const Json& node) {
    const Json& inputs = node.at("inputs");
    return joined({emit().constant(IValue())}, readOperator(inputs.at(1).at("arg").at("as_operator"), node, 2, 1));
  }

  Values readOperator(const std::string& target, const Json& node, size_t firstInput = 0, size_t firstOutput = 0) {
    const std::vector<std::string> path =
        c10::QualifiedName(target).atoms();  // torch, ops, the namespace, the name and the overload.
    OperatorCall call{{path.at(2) + "::" + path.at(3), path.at(4) == "default" ? "" : path[4]}};
    for (size_t i = firstInput; i < node.at("inputs").size(); ++i) {
      const Json& input = node.at("inputs").at(i);
      const Argument operand(input.at("arg"));
      std::string name = input.at("name");
      if (name.empty()) name = schemaOf(call.name).arguments().at(i - firstInput).name();
      call.operands[name] = {valuesOf(operand), operand.isList()};
    }
    const Json& outputs = node.at("outputs");
    for (size_t i = firstOutput; i < outputs.size(); ++i) call.results.emplace_back(outputs.at(i));
    const Json& tensors = graph_.at("tensor_values");
    const auto first = call.results.empty() ? tensors.end() : tensors.find(call.results[0].name());
    call.givesBools = first != tensors.end() && dtypeOf(first->at("dtype")) == at::kBool;
    return emitOperator(emit(), std::move(call));
  }

  Values readHigherOrder(const std::string& name, const Operands& operands) {
    const auto group = [&](size_t position) { return valuesOf(operands.at(position)); };
    if (name == "cond") return readCond(group(0).at(0), operands.at(1), operands.at(2), group(3));
    if (name == "while_loop") return readWhileLoop(operands.at(0), operands.at(1), group(2), group(3));
    if (name == "scan" && operands.size() == 4) return readScan(operands[0], group(1), group(2), group(3));
    if (name == "map_impl") return readScan(operands.at(0), {}, group(1), group(2));
    if (name == "wrap_with_set_grad_enabled") {
      if (!operands.at(0).constant().toBool()) return readNoGrad(operands.at(1), valuesFrom(operands, 2));
      throw Error("it turns gradients on; export it with gradients enabled, and without torch.enable_grad");
    }
    if (name == "wrap_with_autocast") {
      if (!operands.at(2).constant().toBool()) return readInto(block_, operands.at(4), valuesFrom(operands, 5));
      throw Error("it turns autocast on; save program.run_decompositions(), which has the casts written out");
    }
    throw Error("it uses the higher-order operator `" + name +
                "`, which cf-opt does not read; write that step with torch.cond, torch.while_loop, scan or map");
  }

  Values readCond(Value* predicate, const Argument& ifTrue, const Argument& ifFalse, const Values& inputs) {
    Node* branch = emit().branch(asCondition(emit(), predicate));
    const Values first = readInto(branch->blocks()[0], ifTrue, inputs);
    const Values second = readInto(branch->blocks()[1], ifFalse, inputs);
    requireSameTypes(first, second);
    for (size_t i = 0; i < first.size(); ++i) addResult(branch, first[i], second[i], first[i]->type());
    return branch->outputs().vec();
  }

  Values readWhileLoop(const Argument& test, const Argument& step, const Values& initial, const Values& fixed) {
    const auto goesOn = [&](Block* block, const Values& carried) {
      return asCondition(Emitter::before(block->return_node()), readInto(block, test, joined(carried, fixed)).at(0));
    };
    Value* unbounded = emit().constant(std::numeric_limits<int64_t>::max());
    Node* loop = startLoop(emit(), unbounded, goesOn(block_, initial), initial);
    Block* body = loop->blocks()[0];
    const Values next = readInto(body, step, joined(body->inputs().slice(1).vec(), fixed));
    finishLoop(loop, goesOn(body, next), next);
    // A result is never the operand itself, even after no trips, so the program may write to it.
    return c10::fmap(loop->outputs(),
                     [&](Value* each) { return isTensor(each) ? emit().op(aten::clone, {each}) : each; });
  }

  Values readScan(const Argument& step, const Values& initial, const Values& scanned, const Values& fixed) {
    Value* always = emit().constant(true);
    Node* loop = startLoop(emit(), emit().op(aten::size, {scanned.at(0), 0}), always, initial);
    Block* body = loop->blocks()[0];
    const Emitter inside = Emitter::atEnd(body, loop);
    Values inputs = body->inputs().slice(1).vec();
    for (Value* tensor : scanned) inputs.push_back(inside.op(aten::select, {tensor, 0, body->inputs()[0]}));
    const Values outputs = readInto(body, step, joined(inputs, fixed));
    finishLoop(loop, always, at::ArrayRef(outputs).slice(0, initial.size()).vec());
    Values results = loop->outputs().vec();
    for (Value* row : outputs | std::views::drop(initial.size())) {
      if (row->mustBeNone()) {
        results.push_back(emit().constant(IValue()));
        continue;
      }
      Value* rows = Emitter::before(loop).list(c10::TensorType::get(), {});
      inside.op(aten::append, {rows, row});
      results.push_back(emit().op(aten::stack, {rows}));
    }
    return results;
  }

  Values readNoGrad(const Argument& body, const Values& inputs) {
    Graph& graph = *block_->owningGraph();
    Value* context = emit().insert(graph.createObject(noGradClass(shared_.unit)))->output();
    emit().insert(graph.create(prim::Enter, {context}))->output()->setType(c10::NoneType::get());
    Values results = readInto(block_, body, inputs);
    emit().insert(graph.create(prim::Exit, {context}));
    return results;
  }

  const Json& graph_;
  Block* block_;
  SourceRange outerLine_;
  Shared& shared_;
  std::unordered_map<std::string, Value*> values_;
};

}  // namespace

std::vector<Value*> readGraph(const Json& graph, const std::vector<Value*>& inputs, Block* block,
                              const std::shared_ptr<torch::jit::CompilationUnit>& unit) {
  GraphReader::Shared shared{unit, block->return_node()->sourceRange()};
  return GraphReader(graph, block, shared.wholeFile, shared).read(inputs);
}

}  // namespace cfopt::exported

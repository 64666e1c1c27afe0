#include "archive/exported/expressions.h"

#include <torch/csrc/jit/frontend/parser.h>
#include <torch/csrc/jit/frontend/tree_views.h>

#include <regex>

#include "archive/exported/numbers.h"
#include "cfopt/error.h"

namespace cfopt::exported {
namespace {

namespace jit = torch::jit;

/// The parser and std::regex both recurse.
void requireShort(const std::string& text) {
  constexpr size_t kLongest = 4000;
  if (text.size() > kLongest) throw Error("a condition on its sizes is too long; export it with static shapes");
}

/// Empty if the expression is no variable, or item of one.
std::string pathOf(const jit::Expr& expression) {
  if (expression.kind() == jit::TK_VAR) return jit::Var(expression).name().name();
  if (expression.kind() != jit::TK_SUBSCRIPT) return "";
  const jit::Subscript item(expression);
  const jit::Expr key = item.subscript_exprs()[0];
  if (key.kind() == jit::TK_STRINGLITERAL) return pathOf(item.value()) + "['" + jit::StringLiteral(key).text() + "']";
  return key.kind() == jit::TK_CONST ? pathOf(item.value()) + "[" + jit::Const(key).text() + "]" : "";
}

class ExpressionReader {
 public:
  ExpressionReader(const Emitter& emit, const std::string& text, const NamedValues& names)
      : emit_(emit), text_(text), names_(names) {}

  Value* read(const jit::Expr& expression) const {
    static const std::map<int, std::string> kOperators = {{'+', "add"},
                                                          {'-', "sub"},
                                                          {'*', "mul"},
                                                          {'/', "truediv"},
                                                          {'%', "mod"},
                                                          {'<', "lt"},
                                                          {'>', "gt"},
                                                          {'&', "and_"},
                                                          {'|', "or_"},
                                                          {jit::TK_LE, "le"},
                                                          {jit::TK_GE, "ge"},
                                                          {jit::TK_EQ, "eq"},
                                                          {jit::TK_NE, "ne"},
                                                          {jit::TK_AND, "and_"},
                                                          {jit::TK_OR, "or_"},
                                                          {jit::TK_NOT, "not"},
                                                          {jit::TK_POW, "pow"},
                                                          {jit::TK_FLOOR_DIV, "floordiv"},
                                                          {jit::TK_UNARY_MINUS, "neg"},
                                                          {jit::TK_IF_EXPR, "ite"}};
    const int kind = expression.kind();
    const auto part = [&](const jit::TreeRef& tree) { return read(jit::Expr(tree)); };
    const jit::TreeList& parts = expression.tree()->trees();
    if (kOperators.contains(kind)) return compute(emit_, kOperators.at(kind), c10::fmap(parts, part));
    if (const auto named = names_.find(pathOf(expression)); named != names_.end()) return named->second;
    switch (kind) {
      case jit::TK_CONST: {
        const jit::Const number(expression);
        return literal(emit_, number.isIntegral() ? IValue(number.asIntegral()) : IValue(number.asFloatingPoint()));
      }
      case jit::TK_TRUE:
      case jit::TK_FALSE:
        return emit_.constant(kind == jit::TK_TRUE);
      case jit::TK_NONE:
        return emit_.constant(IValue());
      case jit::TK_IS:
        return emit_.op(aten::__is__, {part(parts[0]), part(parts[1])});
      case jit::TK_SUBSCRIPT:
        return emit_.op(aten::__getitem__, {part(parts[0]), read(jit::Subscript(expression).subscript_exprs()[0])});
      case jit::TK_APPLY:
        return readCall(jit::Apply(expression));
      case '.':
        if (jit::Select(expression).selector().name() != "requires_grad") refuse();
        return emit_.op(prim::requires_grad, {part(parts[0])});
      default:
        refuse();
    }
  }

  [[noreturn]] void refuse() const {
    throw Error("cf-opt cannot check its condition `" + text_ + "`; export it with static shapes");
  }

 private:
  Value* readCall(const jit::Apply& call) const {
    static const std::map<std::string, std::string> kFunctions = {
        {"Integer", "pos"}, {"Add", "add"},         {"Mul", "mul"},       {"Pow", "pow"}, {"FloorDiv", "floordiv"},
        {"Mod", "mod"},     {"PythonMod", "mod"},   {"Max", "max"},       {"Min", "min"}, {"sym_max", "max"},
        {"sym_min", "min"}, {"sym_float", "float"}, {"_sym_sqrt", "sqrt"}};
    const bool isMember = call.callee().kind() == '.';
    const std::string name = isMember ? jit::Select(call.callee()).selector().name() : pathOf(call.callee());
    if (name == "Symbol") return names_.at(jit::StringLiteral(call.inputs()[0]).text());
    if (isMember && (name == "size" || name == "stride" || name == "storage_offset")) {
      return emit_.op(Symbol::aten(name), {read(jit::Select(call.callee()).value())});
    }
    const std::string function = kFunctions.contains(name) ? kFunctions.at(name) : name;
    if (call.inputs().empty()) refuse();
    Value* result = read(call.inputs()[0]);
    if (call.inputs().size() == 1) return compute(emit_, function, {result});
    for (size_t i = 1; i < call.inputs().size(); ++i)
      result = compute(emit_, function, {result, read(call.inputs()[i])});
    return result;
  }

  const Emitter& emit_;
  const std::string& text_;
  const NamedValues& names_;
};

}  // namespace

Value* emitExpression(const Emitter& emit, const std::string& text, const NamedValues& names) {
  requireShort(text);
  const ExpressionReader reader(emit, text, names);
  try {
    jit::Parser parser(std::make_shared<jit::Source>(text));
    const jit::Expr expression = parser.parseExp();
    const int next = parser.lexer().cur().kind;
    if (next != jit::TK_NEWLINE && next != jit::TK_EOF) reader.refuse();
    return reader.read(expression);
  } catch (const std::exception&) {
    reader.refuse();
  }
}

std::set<std::string> symbolsOf(const std::string& text) {
  requireShort(text);
  static const std::regex symbol(R"(\b[a-z]+\d+\b)");
  return {std::sregex_token_iterator(text.begin(), text.end(), symbol), std::sregex_token_iterator()};
}

}  // namespace cfopt::exported

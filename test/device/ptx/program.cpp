#include "program.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <optional>
#include <set>
#include <stdexcept>
#include <utility>

namespace cfopt::testing::ptx {
namespace {

using Words = std::vector<std::string>;

Words split(const std::string& text, const char* separators) {
  Words words;
  for (size_t start = text.find_first_not_of(separators); start != std::string::npos;) {
    const size_t end = text.find_first_of(separators, start);
    words.push_back(text.substr(start, end - start));
    start = text.find_first_not_of(separators, end);
  }
  return words;
}

std::optional<Type> typeNamed(const std::string& name) {
  if (name == "pred") return Type{'p', 1};
  if (name.size() < 2 || std::strchr("bsuf", name[0]) == nullptr || std::isdigit(name[1]) == 0) return std::nullopt;
  return Type{name[0], std::stoi(name.substr(1))};
}

/// 0 for a name.
uint64_t numberOf(const std::string& word) {
  const bool isReal = word.starts_with("0f") || word.starts_with("0d");
  return std::strtoull(word.c_str() + (isReal ? 2 : 0), nullptr, isReal ? 16 : 0);
}

Opcode opcodeNamed(const std::string& name) {
  static const Words names = split(
      "unknown ret exit bra call bar ld st atom mov cvta selp setp cvt add sub mul mad fma div rem neg abs min max and "
      "or xor not shl shr shf bfe bfi prmt popc clz copysign rcp sqrt rsqrt ex2 lg2 sin cos tanh",
      " ");
  const auto found = std::ranges::find(names, name);
  return found == names.end() ? Opcode::Unknown : static_cast<Opcode>(found - names.begin());
}

void addModifier(Instruction& in, const std::string& word) {
  constexpr uint32_t kOrdered = kLess | kEqual | kGreater;
  // clang-format off
  static const std::map<std::string, uint32_t> modifiers{
      {"hi", kHigh}, {"wide", kWide}, {"cc", kSetsCarry}, {"sat", kSaturates}, {"warp", kWarp}, {"volatile", kVolatile},
      {"nc", kReadOnly}, {"l", kLeft}, {"wrap", kWraps}, {"NaN", kKeepsNan}, {"eq", kEqual}, {"ne", kLess | kGreater},
      {"lt", kLess}, {"le", kLess | kEqual}, {"gt", kGreater}, {"ge", kGreater | kEqual}, {"num", kOrdered},
      {"nan", kUnordered}};
  // clang-format on
  static const std::map<std::string, int> roundings{
      {"rn", FE_TONEAREST}, {"rz", FE_TOWARDZERO}, {"rm", FE_DOWNWARD}, {"rp", FE_UPWARD}};
  static const std::set<std::string> harmless{"global", "shared", "local",  "param", "const", "to", "v2", "v4",
                                              "uni",    "sync",   "approx", "ftz",   "full",  "lo", "r",  "clamp"};
  const std::string stem = word.substr(0, word.size() - 1);
  if (const std::optional<Type> type = typeNamed(word)) {
    in.types.push_back(*type);
  } else if (modifiers.contains(word)) {
    in.modifiers |= modifiers.at(word);
  } else if (in.opcode == Opcode::Setp && word.ends_with('u') && modifiers.contains(stem)) {
    in.modifiers |= modifiers.at(stem) | kUnordered;
  } else if (roundings.contains(word.substr(0, 2))) {
    in.rounding = roundings.at(word.substr(0, 2));
    if (word.ends_with('i')) in.modifiers |= kToInteger;
  } else if (in.opcode == Opcode::Atom && opcodeNamed(word) != Opcode::Unknown) {
    in.atomic = opcodeNamed(word);
  } else if (!harmless.contains(word)) {
    in.opcode = Opcode::Unknown;
  }
}

class Parser {
 public:
  explicit Parser(Program& program) : program_(program) {
    for (const char* special : {"%tid.x", "%ntid.x", "%ctaid.x", "%nctaid.x"}) slotOf(special);
  }

  void parse(const std::string& text) {
    Words words = split(text, " \t,{}()");
    if (words.empty()) return;
    if (std::ranges::count(words, ".entry") + std::ranges::count(words, ".func") > 0) {
      begin(text);
    } else if (words[0].ends_with(':')) {
      define(words[0].substr(0, words[0].size() - 1), program_.code.size());
    } else if (words[0] == ".maxntid") {
      program_.mostThreads = numberOf(words[1]);
    } else if (std::set<std::string>{".shared", ".local", ".global", ".const", ".param"}.contains(words[0])) {
      declare(text.substr(text.find('.')));
    } else if (words[0][0] != '.') {
      program_.code.push_back(instructionOf(text, std::move(words)));
    }
  }

 private:
  /// A name that the module has not declared is the function's own.
  int slotOf(const std::string& word) {
    const auto [entry, isNew] = slots_.emplace(slots_.contains(word) ? word : scope_ + word, program_.slots.size());
    if (isNew) program_.slots.push_back(numberOf(word));
    return entry->second;
  }

  void define(const std::string& word, uint64_t value) {
    const int slot = slotOf(word);
    program_.slots[slot] = value;
  }

  /// As in `.func (.param .b64 result) name(.param .b64 x)`. A function may be declared before it is defined.
  void begin(const std::string& text) {
    const bool isEntry = text.find(".entry") != std::string::npos;
    Words parts = split(text.substr(text.find(isEntry ? ".entry" : ".func")), "(,)");
    const bool hasResult = split(parts[0], " \t").size() == 1;
    const std::string name = split(parts[hasResult ? 2 : 0], " \t").back();
    scope_.clear();
    if (!slots_.contains(name)) {
      define(name, program_.functions.size());
      program_.functions.emplace_back();
    }
    Function& function = program_.functions[program_.slots[slotOf(name)]];
    scope_ = name + " ";
    function = {program_.code.size(), {}, hasResult};
    for (const std::string& part : parts) {
      if (part.find(".param") != std::string::npos) function.variables.push_back(declare(part, isEntry));
    }
    if (!isEntry) return;
    program_.name = name;
    program_.entry = function;
    for (const Variable& parameter : function.variables) program_.parameterBytes += parameter.bytes;
  }

  /// As in `.global .align 4 .b8 table[8] = {1, 2}`.
  Variable declare(const std::string& text, bool isOfEntry = false) {
    const Words words = split(text, " \t[]={},()");
    const auto type =
        std::ranges::find_if(words, [](auto& word) { return word[0] == '.' && typeNamed(word.substr(1)); });
    auto word = std::find_if(type, words.end(), [](auto& each) { return !std::strchr(".0123456789", each[0]); });
    if (word == words.end()) throw std::runtime_error("the stand-in cannot interpret " + text);
    const std::string& name = *word++;
    const size_t element = typeNamed(type->substr(1))->bits / 8;
    const size_t bytes = element * (text.find('[') != std::string::npos ? numberOf(*word++) : 1);
    const auto take = [&](size_t& used, size_t alignment) {
      used = (used + alignment - 1) / alignment * alignment;
      return std::exchange(used, used + bytes);
    };
    uint64_t address = 0;
    if (words[0] == ".shared") {
      address = kShared + take(program_.sharedBytes, words[1] == ".align" ? numberOf(words[2]) : element);
    } else if (words[0] == ".local" || (words[0] == ".param" && !isOfEntry)) {
      slots_.erase(scope_ + name);  // Each call declares its arguments anew.
      address = kLocal + take(program_.localBytes, 16);
    } else {
      if (!isOfEntry) scope_.clear();  // It stands between functions.
      size_t used = program_.fixed.size(), offset = take(used, 16);
      address = kFixed + offset;
      program_.fixed.resize(used);
      for (; word != words.end(); offset += element) {
        const uint64_t value = numberOf(*word++);
        std::memcpy(&program_.fixed[offset], &value, element);
      }
    }
    define(name, address);
    return {address, bytes};
  }

  Instruction instructionOf(const std::string& text, Words words) {
    Instruction in;
    if (words[0][0] == '@') {
      in.runsIf = words[0][1] != '!';
      in.guard = slotOf(words[0].substr(in.runsIf ? 1 : 2));
      words.erase(words.begin());
    }
    in.text = words[0];
    const Words parts = split(words[0], ".");
    const bool takesCarry = parts[0] == "addc" || parts[0] == "subc" || parts[0] == "madc";
    in.opcode = opcodeNamed(takesCarry ? parts[0].substr(0, 3) : parts[0]);
    if (takesCarry) in.modifiers = kTakesCarry;
    for (size_t i = 1; i < parts.size(); ++i) addModifier(in, parts[i]);
    const size_t first = text.find_first_not_of(" \t", text.find(words[0]) + words[0].size());
    in.startsWithVector = first != std::string::npos && std::strchr("{(", text[first]) != nullptr;
    for (size_t i = 1; i < words.size(); ++i) {
      const Words terms = split(words[i], "[+]");
      for (const std::string& term : terms) in.operands.push_back(slotOf(term));
      if (words[i][0] == '[' && terms.size() == 1) in.operands.push_back(slotOf("0"));
    }
    return in;
  }

  Program& program_;
  std::map<std::string, int> slots_;
  std::string scope_;
};

}  // namespace

void Instruction::refuse() const {
  throw std::runtime_error("the stand-in cannot interpret " + text);
}

Program::Program(const std::string& text) {
  std::string statements;
  for (const std::string& line : split(text, "\n")) {
    const std::string bare = line.substr(0, line.find("//"));
    const bool endsItself = bare.starts_with(".address_size") || bare == ")" || bare == "{" || bare.ends_with(':');
    statements += bare + (endsItself ? ";" : " ");
  }
  Parser parser(*this);
  for (const std::string& statement : split(statements, ";")) parser.parse(statement);
}

}  // namespace cfopt::testing::ptx

#include "archive/exported/format.h"

#include "cfopt/error.h"
#include "support/limits.h"

namespace cfopt::exported {
namespace {

template <class Enum>
Enum decode(const Json& code, const char* what, const std::map<int, Enum>& meanings) {
  const auto found = meanings.find(code.get<int>());
  if (found != meanings.end()) return found->second;
  throw Error(c10::str("it has a ", what, " that cf-opt does not read (code ", code, "); export it with another"));
}

/// Infinities and NaN are written as text.
double floatOf(const Json& number) {
  return number.is_string() ? std::stod(number.get<std::string>()) : number.get<double>();
}

}  // namespace

Json parseJson(const std::string& text) {
  constexpr int64_t kLevelsPerGraph = 7;
  int64_t depth = 0;
  bool isInString = false;
  for (size_t at = 0; at < text.size(); ++at) {
    const char letter = text[at];
    if (letter == '\\') ++at;
    if (letter == '"') isInString = !isInString;
    if (isInString) continue;
    if (letter == ']' || letter == '}') --depth;
    if ((letter == '[' || letter == '{') && std::cmp_greater(++depth, kLevelsPerGraph * (limits::kNesting + 2))) {
      throw Error(c10::str("it nests more than ", limits::kNesting,
                           " deep, which is past cf-opt's limit; use a loop for repeated code"));
    }
  }
  return Json::parse(text);
}

Member memberOf(const Json& oneOf) {
  TORCH_CHECK(oneOf.is_object() && oneOf.size() == 1, "a union does not have one member");
  return {oneOf.begin().key(), oneOf.front()};
}

at::ScalarType dtypeOf(const Json& code) {
  using enum at::ScalarType;
  static const std::map<int, at::ScalarType> dtypes = {{1, Byte},
                                                       {2, Char},
                                                       {3, Short},
                                                       {4, Int},
                                                       {5, Long},
                                                       {6, Half},
                                                       {7, Float},
                                                       {8, Double},
                                                       {9, ComplexHalf},
                                                       {10, ComplexFloat},
                                                       {11, ComplexDouble},
                                                       {12, Bool},
                                                       {13, BFloat16},
                                                       {28, UInt16},
                                                       {29, Float8_e4m3fn},
                                                       {30, Float8_e5m2},
                                                       {31, Float8_e4m3fnuz},
                                                       {32, Float8_e5m2fnuz},
                                                       {33, Float8_e8m0fnu},
                                                       {34, UInt32},
                                                       {35, UInt64}};
  return decode(code, "dtype", dtypes);
}

c10::Device deviceOf(const Json& device) {
  const Json& index = device.at("index");
  return {device.at("type").get<std::string>() + (index.is_null() ? "" : c10::str(':', index.get<int>()))};
}

Argument::Argument(const Member& member) : kind_(member.first), value_(&member.second) {
  if (kind_ == "as_tensor") name_ = value_->at("name");
  if (isList() || (!kind_.starts_with("as_sym_") && kind_ != "as_optional_tensor")) return;
  if (value_->contains("as_name")) {
    name_ = value_->at("as_name");
  } else {
    *this = Argument(*value_);
  }
}

std::vector<Argument> Argument::elements() const {
  if (!isList()) return {*this};
  std::vector<Argument> elements;
  for (const Json& element : *value_) elements.push_back(Argument(Member(kind_.substr(0, kind_.size() - 1), element)));
  return elements;
}

IValue Argument::constant() const {
  if (kind_ == "as_none") return {};
  if (kind_ == "as_bool") return value_->get<bool>();
  if (kind_ == "as_int") {
    // The parser makes a float of an integer that is too large for 64 bits.
    if (value_->is_number_float() || (value_->is_number_unsigned() && value_->get<int64_t>() < 0)) {
      throw Error(c10::str("the integer ", *value_, " needs more than 64 bits; write it as a float"));
    }
    return value_->get<int64_t>();
  }
  if (kind_ == "as_float") return floatOf(*value_);
  if (kind_ == "as_complex") return c10::complex<double>(floatOf(value_->at("real")), floatOf(value_->at("imag")));
  if (kind_ == "as_string") return value_->get<std::string>();
  if (kind_ == "as_scalar_type") return dtypeOf(*value_);
  if (kind_ == "as_device") return deviceOf(*value_);
  if (kind_ == "as_layout") return decode<at::Layout>(*value_, "layout", {{1, at::kSparse}, {7, at::kStrided}});
  if (kind_ == "as_memory_format") {
    using enum at::MemoryFormat;
    return decode<at::MemoryFormat>(*value_, "memory format",
                                    {{1, Contiguous}, {2, ChannelsLast}, {3, ChannelsLast3d}, {4, Preserve}});
  }
  throw Error("it has a value of the kind `" + kind_ + "`, which cf-opt does not read; use tensors and numbers");
}

TypePtr Argument::type() const {
  if (name_.empty()) return constant().type();
  if (kind_ == "as_sym_int") return c10::IntType::get();
  if (kind_ == "as_sym_float") return c10::FloatType::get();
  if (kind_ == "as_sym_bool") return c10::BoolType::get();
  return c10::TensorType::get();
}

}  // namespace cfopt::exported

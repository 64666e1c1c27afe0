// A small mutation fuzzer. CFOPT_FUZZ_RUNS sets how many inputs each parser gets.
#pragma once

#include <cstdlib>
#include <functional>
#include <random>
#include <string>
#include <vector>

#include "cfopt/error.h"

namespace cfopt::test {

struct FuzzCounts {
  int read = 0, refused = 0;
};

inline std::string mutated(std::string text, const std::string& donor, std::mt19937& random) {
  static const std::vector<std::string> extremes = {"-1",   "0",  "1e999", "2147483648", "9223372036854775808",
                                                    "null", "[]", "{}",    "\"\"",       "\xff\xff\xff\xff",
                                                    "\n",   ","};
  const size_t at = random() % (text.size() + 1);
  const size_t digit = std::min(text.find_first_of("0123456789", at), text.size());
  switch (random() % 8) {
    case 0:
      return text.replace(at, 1, 1, static_cast<char>(random()));
    case 1:
      return text.erase(at, random() % 2 == 0 ? random() % 8 : std::string::npos);
    case 2:
      return text.replace(digit, 1, extremes[random() % extremes.size()]);
    case 3:
      return text.insert(at, extremes[random() % extremes.size()]);
    case 4:
      return text.insert(at, random() % 5000, donor[random() % donor.size()]);
    case 5:
      return text.replace(digit, 1, 1, static_cast<char>('0' + random() % 10));
    default:
      return text.replace(at, random() % 40, donor.substr(random() % donor.size(), random() % 40));
  }
}

/// `parse` may return or throw Error; anything else fails the test. What it accepts is mutated further.
inline FuzzCounts fuzz(const std::string& sample, const std::function<void(const std::string&)>& parse) {
  constexpr size_t kMostKept = 200, kLongestKept = 20'000;
  const char* requested = std::getenv("CFOPT_FUZZ_RUNS");
  std::mt19937 random(0);  // NOLINT(bugprone-random-generator-seed): a failure must be repeatable.
  std::vector<std::string> accepted{sample};
  FuzzCounts counts;
  for (int runs = requested != nullptr ? std::stoi(requested) : 2000; runs > 0; --runs) {
    const std::string mutant =
        mutated(random() % 2 == 0 ? sample : accepted[random() % accepted.size()], sample, random);
    try {
      parse(mutant);
    } catch (const Error&) {
      ++counts.refused;
      continue;
    }
    ++counts.read;
    if (mutant.size() > kLongestKept) continue;
    (accepted.size() < kMostKept ? accepted.emplace_back() : accepted[random() % kMostKept]) = mutant;
  }
  return counts;
}

}  // namespace cfopt::test

#pragma once

#include <nlohmann/json.hpp>

#include "tests/cli/program.hpp"
#include "tests/support/catch.hpp"

namespace kvactor::test {

/// What a successful run printed. Parsing fails unless stdout is one value and nothing else.
inline nlohmann::json json_of(const Outcome& outcome) {
  CHECK(outcome.err.empty());
  INFO(outcome.err);
  REQUIRE(outcome.status == 0);
  return nlohmann::json::parse(outcome.out);
}

}  // namespace kvactor::test

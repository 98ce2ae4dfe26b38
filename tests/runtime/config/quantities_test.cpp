#include "runtime/config/quantities.hpp"

#include <chrono>
#include <limits>

#include "tests/runtime/config/scratch.hpp"

namespace kvactor::test {

using namespace config;
using namespace std::chrono_literals;

TEST_CASE("every way to type a size gives the same bytes") {
  for (const char* text :
       {"8GiB", "8G", "8 GB", "8gb", "8gib", "8Gi", " 8\tGIB ", "8\u00a0GiB", "+8.0G", "8192M",
        "0.0078125T", "8589934592", "8_589_934_592 bytes", "8.589934592e9", "80e-1G"}) {
    CAPTURE(text);
    CHECK(value_of(parse_size(text)) == 8_GiB);
  }
  CHECK(value_of(parse_size("0.5GiB")) == 512_MiB);
  CHECK(value_of(parse_size(".1KiB")) == 102);
  CHECK(value_of(parse_size("0")) == 0);
  CHECK(value_of(parse_size("18446744073709551615")) == std::numeric_limits<std::uint64_t>::max());
}

TEST_CASE("a bad size is refused with its cause") {
  for (const char* text : {"", "GiB", "nan", "inf", "."}) {
    check_refused(parse_size(text), {"not a size"});
  }
  for (const char* text : {"18446744073709551616", "16384PiB", "1e300"}) {
    check_refused(parse_size(text), {"too large"});
  }
  for (const char* text : {"8 gigs", "50%", "1.2.3G", "0x10", "8e"}) {
    check_refused(parse_size(text), {text, "unknown unit"});
  }
  check_refused(parse_size("-1GiB"), {"-1GiB", "negative"});
  check_refused(parse_size("1,5GiB"), {"comma", "ambiguous"});
  check_refused(parse_size("0.5"), {"whole number of bytes"});
  check_refused(parse_size("0.0001KiB"), {"round to zero"});
  CHECK(parse_size(std::string(100'000, '9')).message().size() < 200);
}

TEST_CASE("a duration needs a unit") {
  for (const char* text : {"1500ms", "1.5s", "1.5 S", "1500000us", "0.025min", "1.5 seconds"}) {
    CAPTURE(text);
    CHECK(value_of(parse_duration(text)) == 1500ms);
  }
  check_refused(parse_duration("100"), {"ambiguous", "unit"});
  check_refused(parse_duration("-1s"), {"negative"});
  check_refused(parse_duration("3 weeks"), {"unknown unit"});
  check_refused(parse_duration("9223372036854775808ns"), {"too large"});
}

TEST_CASE("a count is whole and has no unit") {
  CHECK(value_of(parse_count("1e5")) == 100'000);
  CHECK(value_of(parse_count("4.0")) == 4);
  check_refused(parse_count("2.5"), {"whole number"});
  check_refused(parse_count("10k"), {"whole number"});
}

TEST_CASE("printed quantities are exact") {
  CHECK(format_size(0) == "0B");
  CHECK(format_size(8_GiB) == "8GiB");
  CHECK(format_size(1536_MiB) == "1536MiB");
  CHECK(format_duration(1500ms) == "1500ms");
  CHECK(format_duration(-2s) == "-2s");
  for (unsigned shift = 0; shift < 62; ++shift) {
    const auto value = std::uint64_t{3} << shift;
    CHECK(value_of(parse_size(format_size(value))) == value);
    CHECK(value_of(parse_duration(format_duration(Duration(value)))) == Duration(value));
  }
}

}  // namespace kvactor::test

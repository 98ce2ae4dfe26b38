#include "core/store/names.hpp"

#include "tests/support/catch.hpp"

namespace kvactor::test {

using core::store::MarkerName;
using core::store::ObjectName;

TEST_CASE("The store's names are as documented") {
  const ObjectName object{0x1a, UINT64_MAX, {1, 2}, {3, 0xabc}, 5, 6};
  CHECK(object.text() ==
        "00000000000000010000000000000002-000000000000001a-ffffffffffffffff-0000000000000003-"
        "0000000000000abc-0000000000000005-0000000000000006.blocks");
  CHECK(ObjectName::parse(object.text()) == object);

  const bool is_summary = GENERATE(true, false);
  const std::string text = MarkerName{{1, 2}, 0x1a, is_summary}.text();
  CHECK(text == std::string("00000000000000010000000000000002-000000000000001a.") +
                    (is_summary ? "summary" : "marker"));
  const std::optional<MarkerName> marker = MarkerName::parse(text);
  REQUIRE(marker.has_value());
  CHECK((marker->identity == Key{1, 2} && marker->number == 0x1a));
  CHECK(marker->is_summary == is_summary);
}

TEST_CASE("A name that is one character off is not kvactor's") {
  const std::string name =
      GENERATE(ObjectName{1, 2, {3, 4}, {5, 6}, 7, 8}.text(), MarkerName{{1, 2}, 3}.text(),
               MarkerName{{1, 2}, 3, true}.text());
  const auto is_own = [](const std::string& text) {
    return ObjectName::parse(text) || MarkerName::parse(text);
  };
  REQUIRE(is_own(name));
  CHECK_FALSE(is_own(name + "0"));
  for (std::size_t at = 0; at < name.size(); ++at) {
    CAPTURE(at);
    CHECK_FALSE(is_own(name.substr(0, at)));
    CHECK_FALSE(is_own(std::string(name).erase(at, 1)));
    CHECK_FALSE(is_own(std::string(name).insert(at, "0")));
    for (const char* other : {"A", "+", " "}) {
      CHECK_FALSE(is_own(std::string(name).replace(at, 1, other)));
    }
  }
}

TEST_CASE("A name with a number that no writer reaches is not kvactor's") {
  constexpr std::uint64_t huge = std::uint64_t{1} << 48U;
  CHECK_FALSE(MarkerName::parse(MarkerName{{}, 0}.text()));
  CHECK_FALSE(MarkerName::parse(MarkerName{{}, huge}.text()));
  CHECK(MarkerName::parse(MarkerName{{}, huge - 1}.text()));
  CHECK_FALSE(ObjectName::parse(ObjectName{huge, 0, {}, {}}.text()));
  CHECK_FALSE(ObjectName::parse(ObjectName{0, 0, {}, {huge, 1}}.text()));
  CHECK_FALSE(ObjectName::parse(ObjectName{0, 0, {}, {}, huge}.text()));
}

TEST_CASE("Objects are ordered by age, whatever their caches") {
  CHECK(ObjectName{1, 9, {9, 9}, {9, 9}} < ObjectName{2, 1, {1, 1}, {1, 1}});
}

}  // namespace kvactor::test

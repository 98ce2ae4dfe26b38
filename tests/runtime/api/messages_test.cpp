#include <caf/binary_deserializer.hpp>
#include <caf/binary_serializer.hpp>

#include "messages/inspect.hpp"
#include "messages/wire.hpp"
#include "tests/support/catch.hpp"

namespace kvactor::test {
namespace {

TEST_CASE("a message survives CAF's serialisation, and garbage is an error") {
  pb::Context context;
  context.set_trace_id(std::string("any\0\xff bytes", 11));
  const std::vector<core::Item> items{{{1, 2}, 3, 4}, {{5, 6}, 7, 8}};
  auto sent = messages::make<pb::Reserve>(context, items);

  std::vector<char> bytes;
  REQUIRE_FALSE(static_cast<bool>(caf::binary_serializer(nullptr, bytes)(sent)));
  pb::Reserve received;
  REQUIRE_FALSE(static_cast<bool>(caf::binary_deserializer(nullptr, bytes)(received)));
  CHECK(received.context().trace_id() == context.trace_id());
  REQUIRE(messages::items_of(received).size() == 2);
  CHECK(messages::items_of(received)[1].key == Key{5, 6});
  CHECK(messages::items_of(received)[1].part == 7);

  std::fill(bytes.begin() + 1, bytes.end(), '\xff');
  CHECK(static_cast<bool>(caf::binary_deserializer(nullptr, bytes)(received)));
}

}  // namespace
}  // namespace kvactor::test

#include "actors/base/envelope.hpp"

#include <caf/make_message.hpp>

#include "messages/cluster.hpp"
#include "tests/support/catch.hpp"

namespace kvactor::test {
namespace {

using messages::Accepts;
using messages::RepliesTo;

static_assert(RepliesTo<messages::SessionActor, pb::Claim>);
static_assert(std::same_as<messages::ReplyTo<pb::Claim>, pb::Claimed>);
static_assert(Accepts<messages::SessionActor, pb::Abort>);
static_assert(!RepliesTo<messages::SessionActor, pb::Abort>);
static_assert(!Accepts<messages::SessionActor, pb::Match>);

actors::EnvelopePointer parse(const caf::message& sent) {
  return actors::parse_remote(sent.content());
}

TEST_CASE("a message survives the way to another node, and garbage is refused") {
  pb::Context context;
  context.set_trace_id(std::string("any\0\xff bytes", 11));
  const std::vector<core::Item> items{{{1, 2}, 3, 4}, {{5, 6}, 7, 8}};
  const caf::message sent =
      actors::wrap(messages::make<pb::Reserve>(context, items))->move_content_to_message();

  const actors::EnvelopePointer envelope = parse(sent);
  REQUIRE(envelope != nullptr);
  CHECK(envelope->get<pb::Lookup>() == nullptr);
  const pb::Reserve* received = envelope->get<pb::Reserve>();
  REQUIRE(received != nullptr);
  CHECK(received->context().trace_id() == context.trace_id());
  REQUIRE(messages::items_of(*received).size() == 2);
  CHECK(messages::items_of(*received)[1].key == Key{5, 6});
  CHECK(messages::items_of(*received)[1].part == 7);

  const std::uint32_t type = sent.get_as<std::uint32_t>(0);
  const caf::strong_actor_ptr nobody;
  CHECK(parse(caf::make_message(type, std::string(40, '\xff'), nobody)) == nullptr);
  CHECK(parse(caf::make_message(std::uint32_t{1000}, std::string(), nobody)) == nullptr);
  CHECK(parse(caf::make_message(type)) == nullptr);
}

TEST_CASE("a Join without the handle of its sender is refused") {
  CHECK(parse(actors::wrap(messages::Join())->move_content_to_message()) == nullptr);
}

TEST_CASE("a message that is only for this node is not serialised") {
  CHECK(actors::wrap(pb::Drop())->move_content_to_message().empty());
}

TEST_CASE("Join and its reply keep the numbers that every version knows them by") {
  CHECK(actors::wrap(messages::Join())->move_content_to_message().get_as<std::uint32_t>(0) == 0);
  CHECK(actors::wrap(pb::Done())->move_content_to_message().get_as<std::uint32_t>(0) == 1);
}

}  // namespace
}  // namespace kvactor::test

#include "tair/manager/ledger.hpp"

#include <chrono>

#include "tair/model/uri.hpp"
#include "tests/support/catch.hpp"
#include "tests/tair/manager/registration.hpp"

namespace kvactor::test {
namespace {

using namespace std::chrono_literals;
using tair::Ledger;
using State = tair::KeyStatus::State;
using Keys = std::vector<Key>;

constexpr Key one{0, 1};
constexpr Key two{0, 2};
constexpr Key three{0, 3};

struct Books {
  explicit Books(Ledger::Limits limits = {100, 100}) : ledger(limits, 0) {}

  /// How many keys it got, or -1.
  std::ptrdiff_t start(const std::string& session, const Keys& keys, tair::WriteIntent intent = {},
                       std::uint64_t as_of = 0) {
    const auto granted =
        ledger.start(*instance, session, keys, std::vector(keys.size(), intent), as_of, 10s, {});
    return granted ? std::ranges::count(*granted, State::writing, &tair::KeyStatus::state) : -1;
  }

  void put(const Keys& keys) {
    REQUIRE(start("put", keys) == std::ssize(keys));
    REQUIRE(ledger.finish(*instance, "put", keys.size()).ok());
  }

  State state(Key key) { return ledger.lookup(*instance, Keys{key}, false)[0].state; }

  Ledger ledger;
  tair::InstancePointer instance =
      *ledger.register_instance(*tair::Instance::from(registration_of("a", 50)));
};

TEST_CASE("what a client saw in the cache is not applied to a key that has changed since") {
  Books books;
  const std::uint64_t before = books.ledger.clock();
  books.put({one});
  books.ledger.confirm(*books.instance, Keys{one}, before);
  CHECK(books.state(one) == State::unconfirmed);
  books.ledger.confirm(*books.instance, Keys{one}, books.ledger.clock());
  CHECK(books.state(one) == State::confirmed);

  CHECK(books.start("slow", {one}, {.is_lost = 1}, before) == 0);
  CHECK(books.start("fresh", {one}, {.is_lost = 1}, books.ledger.clock()) == 1);
  books.ledger.confirm(*books.instance, Keys{one, two}, books.ledger.clock());
  CHECK(books.state(one) == State::writing);
  CHECK(books.state(two) == State::confirmed);
}

TEST_CASE(
    "a start that is repeated gets its keys again, and a key that is repeated goes out once") {
  Books books;
  CHECK(books.start("s", {one, two, one}) == 2);
  CHECK(books.start("s", {one, two, one}) == 2);
  CHECK(books.ledger.finish(*books.instance, "s", std::size_t{2})->keys == Keys{one, two});
}

TEST_CASE("a load's miss drops an unconfirmed key, but not a write") {
  Books books;
  books.put({one});
  books.start("s", {two});
  books.ledger.remove(*books.instance, Keys{one, two}, true);
  CHECK(books.state(one) == State::unknown);
  CHECK(books.state(two) == State::writing);
}

TEST_CASE("the ledger keeps within its limits, and a chain loses its tail first") {
  Books books({.entries = 3, .voided_entries = 1});
  books.put({one, two, three});
  CHECK(books.start("s", {{0, 4}}) == 1);
  CHECK(books.state(two) == State::unconfirmed);
  CHECK(books.state(three) == State::unknown);
  CHECK(books.start("too many", {{0, 5}, {0, 6}, {0, 7}}) == -1);
  CHECK(books.state(two) == State::unconfirmed);

  CHECK(books.start("t", {{0, 5}}) == 1);
  books.ledger.expire(core::Time(10s));

  CHECK(books.state({0, 4}) == State::unknown);
  CHECK(books.state({0, 5}) == State::voided);
}

TEST_CASE("files that are being written are never evicted, and reads count") {
  Books books({100, 100, 300});
  books.put({one});
  books.put({two});
  books.ledger.lookup(*books.instance, Keys{one}, true);
  CHECK(books.start("s", {three, {0, 4}}) == 2);
  const std::vector<tair::FilePlace> obsolete = books.ledger.take_obsolete_files();
  REQUIRE(obsolete.size() == 2);
  CHECK(obsolete[0].key == two);
  CHECK(books.start("t", {{0, 5}, {0, 6}}) == -1);
  CHECK(books.start("t", {{0, 5}, {0, 6}}, {.group = 1}) == 2);
}

TEST_CASE("a ledger that is cleared gives up every file") {
  Books books({100, 100, 1000});
  books.put({one});
  books.start("s", {two});
  books.ledger.clear();
  CHECK(books.ledger.take_obsolete_files().size() == 4);
  CHECK(books.ledger.find("a") == nullptr);
}

TEST_CASE("a file's name, which a later release must know, does not change") {
  CHECK(tair::file_name({0, 255}, 42) == "ff_0000002a2984468d");
  CHECK(tair::parse_file_name(tair::file_name({7, 1}, 42)) == std::pair(Key{7, 1}, 42U));
  for (const char* foreign : {"ff", "2024_12", "ff_0000002a00000000", "_", ""}) {
    CHECK_FALSE(tair::parse_file_name(foreign));
  }
}

TEST_CASE("an instance's digest, which disks keep, does not change") {
  CHECK(tair::to_hex((*tair::Instance::from(registration_of("a", 50)))->digest()) ==
        "c7878a6026328126730c79559f9046af");
}

}  // namespace
}  // namespace kvactor::test

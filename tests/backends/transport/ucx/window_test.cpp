#include "backends/transport/ucx/window.hpp"

#include <vector>

#include "tests/support/catch.hpp"

namespace kvactor::test {
namespace {

using backends::ucx::Window;

struct OwnWindow {
  std::vector<std::byte> memory = std::vector<std::byte>(Window::memory_bytes);
  Window window{memory};
};

TEST_CASE("a sender stops one ring ahead of its reader, and goes on with credit") {
  OwnWindow own;
  Window& window = own.window;
  window.queue(window.send_room());
  CHECK(window.send_room().empty());
  CHECK_FALSE(window.take_credit(1));

  std::uint64_t sent = 0;
  while (const auto message = window.next_message()) {
    CHECK(message->offset == sent);
    CHECK(message->bytes.size() == Window::max_message_bytes);
    sent += message->bytes.size();
  }
  CHECK(sent == Window::ring_bytes);
  CHECK_FALSE(window.take_credit(sent + 1));
  CHECK(window.take_credit(100));
  CHECK(window.take_credit(10));
  CHECK(window.send_room().size() == 100);
}

TEST_CASE("short sends share a message, and lent bytes are sent from where they are") {
  OwnWindow own;
  Window& window = own.window;
  const std::vector<std::byte> pool(1000);
  window.queue(window.send_room().first(10));
  window.queue(window.send_room().first(20));
  window.queue(pool);
  CHECK(window.next_message()->bytes.size() == 30);
  const auto lent = window.next_message();
  CHECK(lent->offset == 30);
  CHECK(lent->bytes.data() == pool.data());
  CHECK_FALSE(window.next_message());
}

TEST_CASE("a message that overtakes another is read after it") {
  OwnWindow own;
  own.window.note_arrival(100, 50);
  CHECK(own.window.readable().empty());
  own.window.note_arrival(0, 100);
  CHECK(own.window.readable().size() == 150);
}

TEST_CASE("a message has a place only within the credit that was given") {
  OwnWindow own;
  Window& window = own.window;
  constexpr std::size_t ring = Window::ring_bytes;
  CHECK(window.place_of(0, ring).size() == ring);
  CHECK(window.place_of(0, ring + 1).empty());
  CHECK(window.place_of(ring, 1).empty());
  CHECK(window.place_of(UINT64_MAX, 2).empty());
  CHECK(window.place_of(1, SIZE_MAX).empty());

  window.note_arrival(0, ring / 2);
  window.consume(ring / 2);
  CHECK(window.place_of(0, 1).empty());
  CHECK(window.place_of(ring, 1).empty());
  CHECK(window.next_message()->consumed == ring / 2);
  CHECK(window.place_of(ring, ring / 2).size() == ring / 2);
  CHECK(window.place_of(ring - 1, 2).empty());
}

}  // namespace
}  // namespace kvactor::test

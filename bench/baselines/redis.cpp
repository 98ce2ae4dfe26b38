#include "bench/baselines/redis.hpp"

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <fstream>
#include <random>
#include <stdexcept>
#include <thread>
#include <vector>

#include <fmt/format.h>
#include <sys/socket.h>

#include "app/output/samples.hpp"
#include "app/process/loopback.hpp"
#include "bench/baselines/tool.hpp"

namespace kvactor::bench {
namespace {

constexpr std::string_view ok = "+OK\r\n";
constexpr std::string_view line_end = "\r\n";

std::string word(std::string_view bytes) {
  return fmt::format("${}\r\n{}\r\n", bytes.size(), bytes);
}

std::string word(const Key& key) {
  return word({reinterpret_cast<const char*>(&key), sizeof key});
}

/// The start of a command in RESP. The caller appends the arguments.
std::string command(std::string_view name, std::size_t arguments) {
  return fmt::format("*{}\r\n{}", arguments + 1, word(name));
}

std::string new_password() {
  std::random_device random;
  return fmt::format("{:x}{:x}{:x}{:x}", random(), random(), random(), random());
}

/// How many bytes a `send` or a `recv` moved. An interrupted one moved none.
std::size_t moved_bytes(ssize_t result) {
  if (result > 0) return static_cast<std::size_t>(result);
  if (result < 0 && errno == EINTR) return 0;
  throw std::runtime_error("redis-server hung up or stopped answering");
}

/// Calls `move`, a `sendmsg` or a `recvmsg`, until it has moved all bytes of these stretches.
template <class Move>
void move_all(std::span<iovec> rest, Move move) {
  while (!rest.empty()) {
    msghdr message{};
    message.msg_iov = rest.data();
    message.msg_iovlen = rest.size();
    std::size_t moved = moved_bytes(move(&message));
    for (; !rest.empty() && moved >= rest[0].iov_len; rest = rest.subspan(1)) {
      moved -= rest[0].iov_len;
    }
    if (moved > 0)
      rest[0] = {static_cast<char*>(rest[0].iov_base) + moved, rest[0].iov_len - moved};
  }
}

}  // namespace

Redis::Redis()
    : folder_(std::filesystem::temp_directory_path()),
      port_(app::free_loopback_port()),
      password_(new_password()),
      server_(program, [&](const app::Channel&) {
        std::filesystem::current_path(folder_.path());
        std::ofstream("redis.conf")
            << fmt::format("bind 127.0.0.1\nport {}\nrequirepass {}\nsave \"\"\nappendonly no\n",
                           port_, password_);
        exec_with_output({program, "./redis.conf"}, "log");
      }) {
  const auto connect = [&] { return app::connect_to_loopback(port_); };
  for (const app::Stopwatch waited; !(socket_ = backends::Descriptor(connect));) {
    if (waited.seconds() > start_timeout_seconds) {
      throw std::runtime_error("redis-server did not start: " +
                               read_output(folder_.path() / "log"));
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  send(command("AUTH", 1) + word(password_));
  expect(ok);
}

void Redis::clear() const {
  send(command("FLUSHALL", 0));
  expect(ok);
}

void Redis::save(const Prefix& prefix) const {
  const std::string size = fmt::format("${}\r\n", prefix.size_bytes() / prefix.blocks());
  std::string end(line_end);
  std::string replies;
  std::vector<iovec> request;
  for (std::size_t block = 0; block < prefix.blocks(); ++block) {
    std::string start = command("SET", 2) + word(prefix.keys()[block]) + size;
    request.assign(1, {start.data(), start.size()});
    for (std::size_t index = 0; index < prefix.engine().segments(); ++index) {
      const auto segment = prefix.engine().segment(prefix.page_of(block), index);
      request.push_back({segment.data(), segment.size()});
    }
    request.push_back({end.data(), end.size()});
    move_all(request, [&](msghdr* from) { return sendmsg(socket_.get(), from, MSG_NOSIGNAL); });
    replies += ok;
  }
  expect(replies);
}

void Redis::load(const Prefix& prefix, std::size_t depth) const {
  const std::string size = fmt::format("${}\r\n", prefix.size_bytes() / prefix.blocks());
  std::vector<iovec> targets(prefix.engine().segments());
  std::size_t asked = 0;
  for (std::size_t block = 0; block < prefix.blocks(); ++block) {
    std::string requests;
    for (; asked < std::min(block + depth, prefix.blocks()); ++asked) {
      requests += command("GET", 1) + word(prefix.keys()[asked]);
    }
    send(requests);
    for (std::size_t index = 0; index < targets.size(); ++index) {
      const auto segment = prefix.engine().segment(prefix.page_of(block), index);
      targets[index] = {segment.data(), segment.size()};
    }
    expect(size);
    move_all(targets, [&](msghdr* into) { return recvmsg(socket_.get(), into, MSG_WAITALL); });
    expect(line_end);
  }
}

void Redis::add(std::span<const Key> keys) const {
  std::string request = command("MSET", 2 * keys.size());
  for (const Key& key : keys) request += word(key) + word("1");
  send(request);
  expect(ok);
}

double Redis::time_exists(std::span<const Key> keys) const {
  std::string request = command("EXISTS", keys.size());
  for (const Key& key : keys) request += word(key);
  const std::string reply = fmt::format(":{}\r\n", keys.size());
  const app::Stopwatch watch;
  send(request);
  expect(reply);
  return watch.seconds();
}

void Redis::send(std::string_view bytes) const {
  while (!bytes.empty()) {
    bytes.remove_prefix(
        moved_bytes(::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL)));
  }
}

// Compares the bytes as they arrive, since an unexpected reply may be shorter than `reply`.
void Redis::expect(std::string_view reply) const {
  std::array<char, 32> bytes{};
  while (!reply.empty()) {
    const std::size_t wanted = std::min(bytes.size(), reply.size());
    const std::string_view got(bytes.data(),
                               moved_bytes(recv(socket_.get(), bytes.data(), wanted, 0)));
    if (!reply.starts_with(got)) {
      throw std::runtime_error(fmt::format("redis-server said {:?} instead of {:?}", got, reply));
    }
    reply.remove_prefix(got.size());
  }
}

}  // namespace kvactor::bench

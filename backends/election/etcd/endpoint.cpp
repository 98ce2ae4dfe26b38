#include "backends/election/etcd/endpoint.hpp"

#include <array>
#include <optional>
#include <utility>

#include <fmt/core.h>
#include <http_parser.h>

// A lease is revoked while the host's static objects are destroyed, so nothing here may use one.

namespace kvactor::backends::etcd {
namespace {

// Headers included. etcd's answers take a tenth of it.
constexpr std::size_t max_answer_bytes = 8192;

struct Reading {
  Endpoint::Answer answer;
  bool is_whole = false;
  bool leaves_connection_usable = false;
};

constexpr http_parser_settings parser_settings = [] {
  http_parser_settings settings{};
  settings.on_body = [](http_parser* parser, const char* bytes, std::size_t size) {
    static_cast<Reading*>(parser->data)->answer.body.append(bytes, size);
    return 0;
  };
  settings.on_message_complete = [](http_parser* parser) {
    static_cast<Reading*>(parser->data)->is_whole = true;
    http_parser_pause(parser, 1);
    return 0;
  };
  return settings;
}();

/// Gives nothing if the other end closes without a word.
std::optional<Reading> read_answer(Connection& connection, const Patience& patience) {
  Reading reading;
  // So that `on_body` cannot throw through C.
  reading.answer.body.reserve(max_answer_bytes);
  http_parser parser{};
  http_parser_init(&parser, HTTP_RESPONSE);
  parser.data = &reading;

  std::array<char, max_answer_bytes> buffer{};
  for (std::span<char> room = buffer; !room.empty();) {
    const std::size_t size = connection.receive(room, patience);
    if (size == 0 && room.size() == buffer.size()) return std::nullopt;
    const std::size_t parsed = http_parser_execute(&parser, &parser_settings, room.data(), size);
    if (reading.is_whole) {
      reading.answer.status = static_cast<int>(parser.status_code);
      reading.leaves_connection_usable = parsed == size && http_should_keep_alive(&parser) != 0;
      return reading;
    }
    if (size == 0 || parser.http_errno != HPE_OK) {
      throw Failure("its answer is cut short or not HTTP");
    }
    room = room.subspan(size);
  }
  throw Failure("its answer is longer than 8 KiB");
}

}  // namespace

Endpoint::Endpoint(std::string name, Trust trust)
    : name_(std::move(name)), address_(Address::parse(name_)), trust_(std::move(trust)) {}

Endpoint::Answer Endpoint::post(const std::string& path, const std::string& json, Duration timeout,
                                int interruption) {
  // It is put back only after a whole answer, so that a late one is never taken for the next.
  auto connection = std::move(connection_);
  Address::Found found(nullptr, freeaddrinfo);
  if (!connection || !connection->is_idle()) found = address_.look_up(interruption);
  const Patience patience{std::chrono::steady_clock::now() + timeout, interruption};
  if (found) connection = std::make_unique<Connection>(address_.host, *found, trust_, patience);

  connection->send(fmt::format("POST {} HTTP/1.1\r\nHost: {}\r\nContent-Type: application/json\r\n"
                               "Content-Length: {}\r\n\r\n{}",
                               path, name_, json.size(), json),
                   patience);
  auto reading = read_answer(*connection, patience);
  if (!reading) {
    throw Failure(trust_ ? "it closed the connection"
                         : "it closed the connection; for TLS, set cluster.etcd_credential");
  }
  if (reading->leaves_connection_usable) connection_ = std::move(connection);
  return std::move(reading->answer);
}

}  // namespace kvactor::backends::etcd

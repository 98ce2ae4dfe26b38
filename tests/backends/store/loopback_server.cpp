#include "tests/backends/store/loopback_server.hpp"

#include <array>
#include <optional>

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>
#include <fmt/format.h>
#include <netdb.h>
#include <netinet/tcp.h>

#include "backends/process/signals.hpp"

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): the linker's names
extern "C" int __real_getaddrinfo(const char*, const char*, const addrinfo*, addrinfo**);

/// These tests know no host but loopback, which every name that ends in `.test` stands for.
extern "C" int __wrap_getaddrinfo(const char* host, const char* port, const addrinfo* hints,
                                  addrinfo** found) {
  const std::string_view name = host;
  const bool is_looked_up = (hints->ai_flags & AI_NUMERICHOST) == 0;
  if (name != "127.0.0.1" && !(is_looked_up && name.ends_with(".test"))) return EAI_NONAME;
  return __real_getaddrinfo("127.0.0.1", port, hints, found);
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace kvactor::test {
namespace {

/// The server's end of a connection.
class ServerStream {
 public:
  ServerStream(int socket, SSL_CTX* context) : socket_(socket) {
    if (context == nullptr) return;
    tls_.reset(SSL_new(context));
    SSL_set_fd(tls_.get(), socket);
    SSL_set_accept_state(tls_.get());
  }

  std::optional<Asked> next_request() {
    std::size_t end = 0;
    while ((end = input_.find("\r\n\r\n")) == std::string::npos) {
      // A TLS handshake has no such line.
      if (!read_more() || !absl::ascii_isupper(input_[0])) return std::nullopt;
    }
    Asked asked = parse_head(input_.substr(0, end));
    input_.erase(0, end + 4);
    if (asked.headers.contains("expect")) write("HTTP/1.1 100 Continue\r\n\r\n");
    const auto length = asked.headers.find("content-length");
    const std::size_t size_bytes = length == asked.headers.end() ? 0 : std::stoul(length->second);
    while (input_.size() < size_bytes) {
      if (!read_more()) return std::nullopt;
    }
    asked.body = input_.substr(0, size_bytes);
    input_.erase(0, size_bytes);
    return asked;
  }

  void write(const std::string& text) {
    if (tls_) {
      SSL_write(tls_.get(), text.data(), static_cast<int>(text.size()));
    } else {
      send(socket_, text.data(), text.size(), 0);
    }
  }

 private:
  static Asked parse_head(const std::string& head) {
    const std::vector<std::string> lines = absl::StrSplit(head, "\r\n");
    const std::vector<std::string> words = absl::StrSplit(lines[0], ' ');
    const std::pair<std::string, std::string> target = absl::StrSplit(words.at(1), '?');
    Asked asked{words[0], target.first, {}, {}, {}};
    for (const auto field : absl::StrSplit(target.second, '&', absl::SkipEmpty())) {
      const std::pair<std::string, std::string> pair = absl::StrSplit(field, '=');
      asked.query[pair.first] = percent_decoded(pair.second);
    }
    for (std::size_t i = 1; i < lines.size(); ++i) {
      const std::size_t colon = lines[i].find(": ");
      asked.headers[absl::AsciiStrToLower(lines[i].substr(0, colon))] = lines[i].substr(colon + 2);
    }
    return asked;
  }

  bool read_more() {
    std::array<char, 65536> piece;
    const ssize_t got = tls_ ? SSL_read(tls_.get(), piece.data(), piece.size())
                             : recv(socket_, piece.data(), piece.size(), 0);
    if (got > 0) input_.append(piece.data(), got);
    return got > 0;
  }

  int socket_;
  std::unique_ptr<SSL, void (*)(SSL*)> tls_{nullptr, SSL_free};
  std::string input_;
};

}  // namespace

std::string percent_decoded(const std::string& text) {
  std::string plain;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const bool is_escape = text[i] == '%';
    plain += is_escape ? static_cast<char>(std::stoi(text.substr(i + 1, 2), nullptr, 16)) : text[i];
    if (is_escape) i += 2;
  }
  return plain;
}

LoopbackServer::LoopbackServer(std::function<Answer(const Asked&)> answer, const std::string& pem)
    : answer_(std::move(answer)) {
  if (!pem.empty()) {
    tls_.reset(SSL_CTX_new(TLS_server_method()));
    SSL_CTX_use_certificate_chain_file(tls_.get(), pem.c_str());
    SSL_CTX_use_PrivateKey_file(tls_.get(), pem.c_str(), SSL_FILETYPE_PEM);
  }
  listen(port_.descriptor(), 64);
  // The server's threads write to connections that clients have closed.
  const backends::SignalsBlocked blocked;
  acceptor_ = std::jthread([this] {
    for (int connection = 0;
         (connection = accept4(port_.descriptor(), nullptr, nullptr, SOCK_CLOEXEC)) >= 0;) {
      const int on = 1;
      setsockopt(connection, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
      const std::scoped_lock lock(mutex_);
      connections_.push_back(connection);
      servers_.emplace_back([this, connection] {
        serve(connection);
        shutdown(connection, SHUT_RDWR);
      });
    }
  });
}

LoopbackServer::~LoopbackServer() {
  shutdown(port_.descriptor(), SHUT_RDWR);
  acceptor_.join();
  for (const int connection : connections_) shutdown(connection, SHUT_RDWR);
  servers_.clear();
  for (const int connection : connections_) close(connection);
}

std::vector<Asked> LoopbackServer::requests() {
  const std::scoped_lock lock(mutex_);
  return requests_;
}

std::size_t LoopbackServer::connections() {
  const std::scoped_lock lock(mutex_);
  return connections_.size();
}

void LoopbackServer::serve(int connection) {
  ServerStream stream(connection, tls_.get());
  while (const std::optional<Asked> asked = stream.next_request()) {
    std::unique_lock lock(mutex_);
    requests_.push_back(*asked);
    Answer answer = answer_(*asked);
    lock.unlock();
    std::string head = fmt::format("HTTP/1.1 {} Status\r\nContent-Length: {}\r\n", answer.status,
                                   answer.body.size());
    for (const std::string& header : answer.headers) head += header + "\r\n";
    if (answer.end != Answer::End::whole) answer.body.resize(answer.body.size() / 2);
    if (answer.status != 0) stream.write(head + "\r\n" + answer.body);
    if (answer.end == Answer::End::cut_short) return;
  }
}

}  // namespace kvactor::test

#include "backends/etcd/endpoint.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include <httplib.h>

// cpp-httplib writes the request and parses the answer, but has no socket of its own here: with one
// it bounds neither the headers nor a request's whole time, cannot be interrupted while it
// connects, and raises SIGPIPE.

namespace kvactor::backends::etcd {
namespace {

// Headers included. etcd's answers take a tenth of it, and cpp-httplib matches the first line with
// a regular expression that takes stack for every byte.
constexpr std::size_t max_answer_bytes = 8192;

/// The bytes of one request and its answer.
class Exchange final : public httplib::Stream {
 public:
  Exchange(Connection& connection, const Patience& patience)
      : connection_(connection), patience_(patience) {}

  [[nodiscard]] bool is_unanswered() const { return received_ == 0; }
  [[nodiscard]] bool is_drained() const { return consumed_ == received_; }

  ssize_t write(const char* bytes, std::size_t size) override {
    request_.append(bytes, size);
    return static_cast<ssize_t>(size);
  }

  ssize_t read(char* bytes, std::size_t size) override {
    if (!request_.empty()) connection_.send(std::exchange(request_, {}), patience_);
    if (is_drained()) {
      if (received_ == answer_.size()) throw Failure("its answer is longer than 8 KiB");
      received_ += connection_.receive(std::span(answer_).subspan(received_), patience_);
    }
    size = std::min(size, received_ - consumed_);
    std::copy_n(answer_.data() + consumed_, size, bytes);
    consumed_ += size;
    return static_cast<ssize_t>(size);
  }

  bool is_readable() const override { return true; }
  bool is_writable() const override { return true; }
  void get_remote_ip_and_port(std::string&, int&) const override {}
  void get_local_ip_and_port(std::string&, int&) const override {}
  socket_t socket() const override { return INVALID_SOCKET; }

 private:
  Connection& connection_;
  const Patience& patience_;
  std::string request_;
  std::array<char, max_answer_bytes> answer_{};
  std::size_t received_ = 0;
  std::size_t consumed_ = 0;
};

class Protocol final : public httplib::ClientImpl {
 public:
  explicit Protocol(const Address& address) : ClientImpl(address.host, address.port) {
    set_decompress(false);
  }

  using ClientImpl::process_request;
};

}  // namespace

Endpoint::Endpoint(std::string name, Trust trust)
    : name_(std::move(name)), address_(Address::parse(name_)), trust_(std::move(trust)) {}

Endpoint::Answer Endpoint::post(const std::string& path, const std::string& json,
                                const Patience& patience) {
  // It is put back only after a whole answer, so that a late one is never taken for the next.
  auto connection = std::move(connection_);
  if (!connection || !connection->is_idle()) {
    connection = std::make_unique<Connection>(address_, trust_, patience);
  }

  httplib::Request request;
  request.method = "POST";
  request.path = path;
  request.headers = {{"Content-Type", "application/json"}, {"Accept-Encoding", "identity"}};
  request.body = json;
  httplib::Response response;
  auto error = httplib::Error::Success;
  Exchange exchange(*connection, patience);
  if (!Protocol(address_).process_request(exchange, request, response, false, error)) {
    if (!exchange.is_unanswered()) throw Failure("its answer is cut short or not HTTP");
    throw Failure(trust_ ? "it closed the connection"
                         : "it closed the connection; for TLS, set cluster.etcd_credential");
  }
  if (exchange.is_drained() && response.get_header_value("Connection") != "close") {
    connection_ = std::move(connection);
  }
  return {response.status, std::move(response.body)};
}

}  // namespace kvactor::backends::etcd

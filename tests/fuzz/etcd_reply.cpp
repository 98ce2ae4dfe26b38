#include "tests/fuzz/etcd_reply.hpp"

#include "backends/election/etcd/gateway.hpp"
#include "tests/fuzz/fuzz.hpp"

namespace kvactor::fuzz {
namespace {

namespace etcd = backends::etcd;

/// Gives one response to every request, and connects to nothing.
class CannedClient final : public backends::http::Client {
 public:
  explicit CannedClient(backends::http::Response response) : response_(std::move(response)) {}

  Result<backends::http::Response> send(const backends::http::Request& request) override {
    if (response_.body.size() <= request.max_response_bytes) return response_;
    return Status(Code::unreachable, "too long");
  }
  void reconnect() override {}
  void interrupt() override {}

 private:
  backends::http::Response response_;
};

}  // namespace

/// Nothing but a `Failure` comes out of a call, and its message is one short line.
void check_etcd_reply(std::string_view input, int status) {
  Input rest(input);
  const int call = rest.take() % 5;
  etcd::Gateway gateway(
      std::make_unique<CannedClient>(backends::http::Response{status, std::string(rest.rest())}),
      {.endpoints = {"stand-in:1"}});
  try {
    if (call == 0) gateway.get("key");
    if (call == 1) gateway.create("key", {"own", 1});
    if (call == 2) gateway.renew(1);
    if (call == 3) gateway.replace("key", {"own", 0, 1});
    if (call == 4) FUZZ_CHECK(gateway.grant(std::chrono::seconds(1)) != 0);
    FUZZ_CHECK(status == 200);
  } catch (const etcd::Failure& failure) {
    const std::string_view message = failure.what();
    const auto is_printable = [](char each) { return each >= ' ' && each <= '~'; };
    FUZZ_CHECK_WITH(failure.code() == Code::unreachable && message.size() < 300 &&
                        std::ranges::all_of(message, is_printable),
                    message);
  }
}

}  // namespace kvactor::fuzz

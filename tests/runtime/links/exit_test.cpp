#include "tests/support/exit.hpp"

#include <atomic>
#include <future>
#include <optional>
#include <thread>

#include <openssl/crypto.h>
#include <sys/socket.h>

#include "backends/process/exit.hpp"
#include "backends/tls/credential.hpp"
#include "backends/tls/tls_stream.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/process.hpp"

namespace kvactor::test {
namespace {

namespace net = backends::net;
using net::TlsStream;

backends::Descriptor unconnected_socket() {
  return backends::Descriptor([] { return socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0); });
}

TEST_CASE("exit waits for a step in progress") {
  CHECK(in_child([] {
          backends::register_exit_handler();
          std::promise<void> begun;
          std::atomic<bool> has_ended = false;
          std::thread([&] {
            const backends::ExitGuard step;
            begun.set_value();
            while (!backends::ExitGuard().is_too_late()) std::this_thread::yield();
            has_ended = true;
          }).detach();
          begun.get_future().wait();
          return exit_then([&] { return has_ended.load(); });
        }) == 1);
}

TEST_CASE("exit does not wait for a step that never ends") {
  CHECK(in_child([] {
          backends::register_exit_handler();
          const backends::ExitGuard step;
          return exit_then([] { return true; });
        }) == 1);
}

TEST_CASE("links leave OpenSSL alone during exit") {
  CHECK(in_child([] {
          const std::string pem = *net::make_credential();
          auto context = *net::make_tls_context(pem, "");
          std::optional<TlsStream> early(std::in_place, context, unconnected_socket(),
                                         TlsStream::Role::client);
          return exit_then([&] {
            OPENSSL_cleanup();
            const auto is_refused = [](TlsStream& stream) {
              return stream.handshake() == TlsStream::Progress::failed &&
                     stream.failure().code() == Code::shut_down;
            };
            TlsStream late(context, unconnected_socket(), TlsStream::Role::server);
            const bool are_refused = is_refused(*early) && is_refused(late);
            early.reset();
            context = nullptr;
            return are_refused && net::make_tls_context(pem, "").code() == Code::shut_down;
          });
        }) == 1);
}

}  // namespace
}  // namespace kvactor::test

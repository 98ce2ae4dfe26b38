#include "tests/support/exit.hpp"

#include <optional>

#include <openssl/crypto.h>
#include <sys/socket.h>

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

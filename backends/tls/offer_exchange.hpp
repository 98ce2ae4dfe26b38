#pragma once

#include <functional>
#include <memory>
#include <string>

#include "backends/tls/tls_stream.hpp"
#include "backends/transport/poll_loop.hpp"

namespace kvactor::backends::net {

/// Sends and receives the last message inside TLS of a stream that goes on in the clear: an offer
/// of at most 65,535 bytes, which may be empty. `then` gets the other end's. By then `tls` has read
/// all of TLS from the socket, and nothing of what follows. Only the poll loop's thread calls this.
void exchange_offers(PollLoop& poll_loop, std::shared_ptr<TlsStream> tls, const std::string& offer,
                     Clock::time_point deadline, std::function<void(Result<std::string>)> then);

}  // namespace kvactor::backends::net

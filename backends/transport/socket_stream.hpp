#pragma once

#include <memory>

#include "backends/tls/tls_stream.hpp"
#include "backends/transport/readiness.hpp"
#include "core/link/streams.hpp"

// The two kinds of `Stream` that run on a connected TCP socket.

namespace kvactor::backends::net {

/// The pool's mapping and its memfd. Whoever lends a stretch of the pool keeps both open.
struct PoolFile {
  core::link::Bytes bytes{};
  int descriptor = -1;
};

/// `tls` has ended its handshake, and the stream goes on inside it.
Result<std::unique_ptr<core::link::Stream>> make_tls_stream(std::shared_ptr<TlsStream> tls,
                                                            core::cluster::NodeId peer,
                                                            ReadinessLoop& loop);

/// The stream sends its bytes as they are, and lends the pool's pages to the kernel.
Result<std::unique_ptr<core::link::Stream>> make_tcp_stream(Descriptor socket,
                                                            core::cluster::NodeId peer,
                                                            ReadinessLoop& loop, PoolFile pool);

}  // namespace kvactor::backends::net

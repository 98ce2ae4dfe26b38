#include "backends/transport/ucx/router.hpp"

#include <cstring>
#include <utility>

#include <endian.h>

#include "backends/process/exit.hpp"

namespace kvactor::backends::ucx {
namespace {

constexpr unsigned stream_message = 1;
/// A peer's count is ahead only by the connections that it began and this node never heard of.
constexpr std::uint64_t max_skipped_connections = 64;
constexpr const char* stopped = "RDMA has stopped on this node";

ucp_request_param_t request_in(const Registered& memory, void* user_data) {
  ucp_request_param_t how{};
  how.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA |
                     UCP_OP_ATTR_FIELD_MEMORY_TYPE | UCP_OP_ATTR_FIELD_MEMH;
  how.user_data = user_data;
  how.memory_type = UCS_MEMORY_TYPE_HOST;
  how.memh = memory.handle;
  return how;
}

}  // namespace

Router::Router(std::unique_ptr<Context> context, std::shared_ptr<net::PollLoop> loop,
               Warnings warnings, std::uint64_t max_connections)
    : context_(std::move(context)),
      loop_(std::move(loop)),
      warnings_(std::move(warnings)),
      max_connections_(max_connections),
      worker_(*context_) {}

Router::~Router() {
  const Log unheard;
  fail_channels(stopped);
  for (const auto& [peer, connection] : connections_) disconnect(peer, stopped);
  worker_.close();
  context_.reset();
}

Status Router::open() {
  const auto arrived = [](void* self, const void* front, std::size_t front_bytes, void* data,
                          std::size_t size_bytes, const ucp_am_recv_param_t* message) {
    if (front_bytes != sizeof(Header)) return UCS_OK;
    Header header;
    std::memcpy(&header, front, sizeof header);
    const bool is_offer = (message->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) != 0;
    return static_cast<Router*>(self)->receive(header, data, size_bytes, is_offer);
  };
  return worker_.open(stream_message, arrived, this);
}

Result<std::shared_ptr<Channel>> Router::add_channel(NodeId peer, StreamId here, StreamId there) {
  const Log log;
  auto buffer = context_->take_buffer();
  if (!buffer) return log.explain(buffer);
  // The loop runs nothing that is posted after it has dropped this router.
  const auto notify = [this, loop = loop_, here] { loop->post([this, here] { serve(here); }); };
  auto channel = std::make_shared<Channel>(*std::move(buffer), context_->pool().bytes, notify);
  Connection& connection = connections_.try_emplace(peer, Connection{this, peer}).first->second;
  ++connection.channels;
  routes_[here] = {channel, &connection, there};
  return channel;
}

std::uint64_t Router::connection_number(NodeId peer) {
  const Connection& connection = connections_.at(peer);
  return connection.number + (connection.endpoint == nullptr ? 1 : 0);
}

Status Router::connect(StreamId channel, std::uint64_t number, const std::string& address) {
  const auto route = routes_.find(channel);
  if (route == routes_.end()) return {Code::shut_down, stopped};
  Connection& connection = *route->second.connection;
  if (number > connection.number + max_skipped_connections) {
    return {Code::unreachable, "the two nodes have lost count of their RDMA connections"};
  }
  if (number > max_connections_) {
    return {Code::out_of_resources,
            "UCX cannot connect these two nodes again until one of them restarts"};
  }
  const auto failed = [](void* argument, ucp_ep_h, ucs_status_t status) {
    const Connection& lost = *static_cast<Connection*>(argument);
    lost.router->failures_.push_back({lost.peer, lost.number, status});
  };
  while (connection.number < number) {
    disconnect(connection.peer, "the other node has closed the RDMA connection");
    ++connection.number;
    const auto endpoint = worker_.connect(address, {failed, &connection});
    if (!endpoint) return endpoint.status();
    connection.endpoint = *endpoint;
  }
  if (connection.endpoint == nullptr) return {Code::cancelled, "the RDMA connection has failed"};
  route->second.is_connected = true;
  return {};
}

void Router::disconnect(NodeId peer, const std::string& cause) {
  Connection& connection = connections_.at(peer);
  if (connection.endpoint == nullptr) return;
  for (const auto& [id, route] : routes_) {
    if (route.connection == &connection && route.is_connected) route.channel->fail(cause);
  }
  worker_.close_endpoint(std::exchange(connection.endpoint, nullptr));
}

void Router::fail_channels(const std::string& cause) {
  for (const auto& [id, route] : routes_) route.channel->fail(cause);
}

bool Router::advance() {
  const ExitGuard step;
  if (step.is_too_late()) {
    fail_channels(stopped);
    return false;
  }
  const Log log;
  worker_.progress();
  for (const Failure& failure : std::exchange(failures_, {})) {
    if (connections_.at(failure.peer).number != failure.number) continue;
    disconnect(failure.peer,
               context_->failure(Code::unreachable, "RDMA has failed", failure.status).message());
  }
  warnings_.report(log);
  return true;
}

void Router::serve(StreamId channel) {
  const auto found = routes_.find(channel);
  if (found == routes_.end()) return;
  const Route& route = found->second;
  const ExitGuard step;
  if (step.is_too_late()) route.channel->fail(stopped);
  const Log log;
  while (const auto message = route.channel->next_message()) send(route, *message);
  warnings_.report(log);
  if (route.channel->status()) return;

  Connection& connection = *route.connection;
  routes_.erase(found);
  if (--connection.channels == 0) disconnect(connection.peer, "");
}

void Router::send(const Route& route, const Window::Message& message) {
  if (!route.is_connected) return route.channel->fail("an RDMA message came too early");
  const Header header{{htole64(route.there[0]), htole64(route.there[1])},
                      htole64(message.offset),
                      htole64(message.consumed)};
  Request& request = begin_request(route, header);
  const Registered& buffer = route.channel->buffer();
  const auto bytes = message.bytes.empty() ? buffer.bytes.first(0) : message.bytes;
  auto how = request_in(contains(buffer.bytes, bytes) ? buffer : context_->pool(), &request);
  how.cb.send = [](void* handle, ucs_status_t status, void* user_data) {
    Request& done = *static_cast<Request*>(user_data);
    done.router->context_->ucx.ucp_request_free(handle);
    done.router->end_request(done, status);
  };
  void* const handle =
      context_->ucx.ucp_am_send_nbx(route.connection->endpoint, stream_message, &request.header,
                                    sizeof request.header, bytes.data(), bytes.size(), &how);
  worker_.rouse();
  if (!UCS_PTR_IS_PTR(handle)) end_request(request, UCS_PTR_STATUS(handle));
}

/// A short message comes with its bytes. A long one is an offer, and its sender writes the bytes to
/// the place that the answer names. UCS_OK tells UCX to drop whatever has not been taken.
ucs_status_t Router::receive(const Header& header, void* data, std::size_t size_bytes,
                             bool is_offer) {
  const auto route = routes_.find({le64toh(header.stream[0]), le64toh(header.stream[1])});
  if (route == routes_.end()) return UCS_OK;
  if (!is_offer) ++route->second.connection->arrivals;
  const std::shared_ptr<Channel>& channel = route->second.channel;
  const std::uint64_t offset = le64toh(header.offset);
  const auto place = channel->admit(offset, size_bytes, le64toh(header.consumed));
  if (place.empty()) return UCS_OK;
  if (!is_offer) {
    std::memcpy(place.data(), data, size_bytes);
    channel->note_arrival(offset, size_bytes);
    return UCS_OK;
  }

  Request& request = begin_request(route->second, header);
  request.arriving_bytes = size_bytes;
  auto how = request_in(channel->buffer(), &request);
  how.cb.recv_am = [](void* handle, ucs_status_t status, std::size_t, void* user_data) {
    Request& done = *static_cast<Request*>(user_data);
    done.router->context_->ucx.ucp_request_free(handle);
    done.router->end_request(done, status);
  };
  void* const handle =
      context_->ucx.ucp_am_recv_data_nbx(worker_.handle(), data, place.data(), place.size(), &how);
  if (!UCS_PTR_IS_PTR(handle)) end_request(request, UCS_PTR_STATUS(handle));
  return UCS_INPROGRESS;
}

Router::Request& Router::begin_request(const Route& route, const Header& header) {
  requests_.push_front({this, {}, route.channel, route.connection, header});
  requests_.front().place = requests_.begin();
  return requests_.front();
}

void Router::end_request(Request& request, ucs_status_t status) {
  if (status != UCS_OK) {
    request.channel->fail(
        context_->failure(Code::unreachable, "RDMA has failed", status).message());
  } else if (request.arriving_bytes != 0) {
    ++request.connection->arrivals;
    request.channel->note_arrival(le64toh(request.header.offset), request.arriving_bytes);
  }
  requests_.erase(request.place);
}

}  // namespace kvactor::backends::ucx

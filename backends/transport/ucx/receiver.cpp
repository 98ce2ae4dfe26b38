#include "backends/transport/ucx/receiver.hpp"

#include <cstring>
#include <utility>

#include <endian.h>

#include "backends/transport/ucx/address.hpp"
#include "core/model/refusal.hpp"

namespace kvactor::backends::ucx {

Receiver::~Receiver() {
  for (ucp_ep_h endpoint : endpoints_) worker_.close_endpoint(endpoint);
  worker_.close();
  while (!expectations_.empty()) end(expectations_.begin()->second, UCS_ERR_CANCELED);
}

Status Receiver::open() {
  if (Status status = worker_.open(); !status) return status;

  const auto greeted = [](void* self, const void*, std::size_t, void* data, std::size_t size_bytes,
                          const ucp_am_recv_param_t* message) {
    if ((message->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) == 0 && size_bytes != 0) {
      static_cast<Receiver*>(self)->greetings_.emplace_back(static_cast<char*>(data), size_bytes);
    }
    return UCS_OK;
  };
  const auto arrived = [](void* self, const void* header_bytes, std::size_t header_size_bytes,
                          void* data, std::size_t size_bytes, const ucp_am_recv_param_t* message) {
    if (header_size_bytes != sizeof(Header)) return UCS_OK;
    Header header;
    std::memcpy(&header, header_bytes, sizeof header);
    return static_cast<Receiver*>(self)->take(header, data, size_bytes, *message);
  };
  if (Status status = worker_.listen(greeting_message_id, greeted, this); !status) return status;
  return worker_.listen(parcel_message_id, arrived, this);
}

void Receiver::progress() {
  worker_.progress();
  for (ucp_ep_h endpoint : std::exchange(failed_, {})) {
    if (endpoints_.erase(endpoint) != 0) worker_.close_endpoint(endpoint);
    worker_.rouse();
  }
  for (const std::string& greeting : std::exchange(greetings_, {})) {
    if (const Status status = greet_back(greeting); !status) warnings_.report(status.message());
  }
}

Status Receiver::greet_back(const std::string& greeting) {
  const auto address = decode_address(greeting);
  if (!address) return {Code::invalid_argument, "UCX: a sender's address is malformed"};
  const auto failed = [](void* self, ucp_ep_h endpoint, ucs_status_t) {
    static_cast<Receiver*>(self)->failed_.push_back(endpoint);
  };
  const auto endpoint = worker_.connect(*address, {failed, this});
  if (!endpoint) return endpoint.status();
  if (const ucs_status_t status = worker_.greet(*endpoint, worker_.address()); status != UCS_OK) {
    worker_.close_endpoint(*endpoint);
    return context_.failure(Code::unreachable, "a sender was not greeted", status);
  }
  endpoints_.insert(*endpoint);
  return {};
}

void Receiver::expect(Fabric::Ticket ticket, const Fabric::Memory& memory, Fabric::Received ended) {
  if (expectations_.contains(ticket)) {
    endings_.emplace_back([ended = std::move(ended)] {
      ended({Code::invalid_argument, "a parcel with this ticket is already expected"}, 0);
    });
    return;
  }
  expectations_.emplace(ticket, Expectation{this, ticket, Payload(memory), std::move(ended)});
}

void Receiver::abandon(Fabric::Ticket ticket) {
  const auto found = expectations_.find(ticket);
  if (found != expectations_.end() && !found->second.is_arriving)
    end(found->second, UCS_ERR_CANCELED);
}

/// UCS_OK tells UCX to drop what is left of the message, which also ends the sender's request.
ucs_status_t Receiver::take(const Header& header, void* data, std::size_t size_bytes,
                            const ucp_am_recv_param_t& message) {
  const auto found = expectations_.find(le64toh(header.ticket));
  if (found == expectations_.end() || found->second.is_arriving) return UCS_OK;
  Expectation& expectation = found->second;
  Payload& payload = expectation.payload;
  if (size_bytes != payload.size_bytes()) {
    end(expectation, core::refuse(Code::invalid_buffers, "a parcel has {} bytes instead of {}",
                                  size_bytes, payload.size_bytes()));
    return UCS_OK;
  }
  expectation.checksum = le32toh(header.checksum);
  if ((message.recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) == 0 || size_bytes == 0) {
    payload.copy_from(data);
    end(expectation, UCS_OK);
    return UCS_OK;
  }

  expectation.is_arriving = true;
  ucp_request_param_t how = payload.request(context_, &expectation);
  how.cb.recv_am = [](void* request, ucs_status_t status, std::size_t, void* user_data) {
    Expectation& done = *static_cast<Expectation*>(user_data);
    done.receiver->context_.ucx.ucp_request_free(request);
    done.receiver->end(done, status);
  };
  void* const request = context_.ucx.ucp_am_recv_data_nbx(worker_.handle(), data, payload.buffer(),
                                                          payload.count(), &how);
  if (!UCS_PTR_IS_PTR(request)) end(expectation, UCS_PTR_STATUS(request));
  return UCS_INPROGRESS;
}

void Receiver::end(Expectation& expectation, ucs_status_t status) {
  const Code code = status == UCS_ERR_CANCELED ? Code::cancelled : Code::unreachable;
  end(expectation,
      status == UCS_OK ? Status() : context_.failure(code, "a parcel did not arrive", status));
}

void Receiver::end(Expectation& expectation, const Status& outcome) {
  endings_.emplace_back([ended = std::move(expectation.ended), outcome,
                         checksum = expectation.checksum] { ended(outcome, checksum); });
  expectations_.erase(Fabric::Ticket{expectation.ticket});
}

}  // namespace kvactor::backends::ucx

#include "backends/ucx/receiver.hpp"

#include <cstring>
#include <set>
#include <utility>

#include <endian.h>

#include "core/refusal.hpp"

namespace kvactor::backends::ucx {

Receiver::~Receiver() {
  std::set<ucp_ep_h> sources;
  for (const auto& [ticket, expectation] : expectations_) sources.insert(expectation.source);
  sources.erase(nullptr);
  for (ucp_ep_h source : sources) worker_.close_endpoint(source);
  worker_.close();
  while (!expectations_.empty()) end(expectations_.begin()->second, UCS_ERR_CANCELED);
}

Status Receiver::open() {
  if (Status status = worker_.open(); !status) return status;

  ucp_am_handler_param_t handler{};
  handler.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
                       UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG;
  handler.id = parcel_message_id;
  handler.flags = UCP_AM_FLAG_WHOLE_MSG;
  handler.arg = this;
  handler.cb = [](void* self, const void* header_bytes, std::size_t header_size_bytes, void* data,
                  std::size_t size_bytes, const ucp_am_recv_param_t* message) {
    Receiver& receiver = *static_cast<Receiver*>(self);
    if (header_size_bytes == 0) receiver.worker_.hide_connections();
    const bool has_source =
        (message->recv_attr & UCP_AM_RECV_ATTR_FIELD_REPLY_EP) != 0 && message->reply_ep != nullptr;
    if (header_size_bytes != sizeof(Header) || !has_source) return UCS_OK;
    Header header;
    std::memcpy(&header, header_bytes, sizeof header);
    return receiver.take(header, data, size_bytes, *message);
  };
  const auto status = context_.ucx.ucp_worker_set_am_recv_handler(worker_.handle(), &handler);
  return status == UCS_OK ? Status() : context_.failure(Code::internal_error, "no handler", status);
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
  if (found != expectations_.end() && found->second.source == nullptr)
    end(found->second, UCS_ERR_CANCELED);
}

/// UCS_OK tells UCX to drop what is left of the message, which also ends the sender's request.
ucs_status_t Receiver::take(const Header& header, void* data, std::size_t size_bytes,
                            const ucp_am_recv_param_t& message) {
  const auto found = expectations_.find(le64toh(header.ticket));
  if (found == expectations_.end() || found->second.source != nullptr) return UCS_OK;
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

  expectation.source = message.reply_ep;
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

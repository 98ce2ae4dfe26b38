#include "backends/transport/ucx/sender.hpp"

#include <utility>

#include <endian.h>

#include "backends/transport/ucx/address.hpp"

namespace kvactor::backends::ucx {

Sender::~Sender() {
  is_dismissed_ = !has_failed();
  if (endpoint_ != nullptr) worker_.close_endpoint(endpoint_);
  worker_.close();
  while (!sends_.empty()) end(sends_.begin()->second, has_failed() ? failure_ : UCS_ERR_CANCELED);
}

Status Sender::connect(const std::string& address) {
  const auto bytes = decode_address(address);
  if (!bytes) return {Code::invalid_argument, "UCX: the receiver's address is malformed"};
  receiver_address_ = *bytes;
  if (Status status = worker_.open(); !status) return status;
  const auto greeted = [](void* self, const void*, std::size_t, void* data, std::size_t size_bytes,
                          const ucp_am_recv_param_t* message) {
    if ((message->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) == 0) {
      static_cast<Sender*>(self)->on_greeting({static_cast<char*>(data), size_bytes});
    }
    return UCS_OK;
  };
  if (Status status = worker_.listen(greeting_message_id, greeted, this); !status) return status;

  const auto endpoint = worker_.connect(*bytes, {[](void* self, ucp_ep_h, ucs_status_t status) {
                                                   static_cast<Sender*>(self)->note(status);
                                                 },
                                                 this});
  if (!endpoint) return endpoint.status();
  endpoint_ = *endpoint;
  greeting_ = encode_address(worker_.address());
  note(worker_.greet(endpoint_, greeting_));
  return {};
}

void Sender::send(Fabric::Ticket ticket, std::uint32_t checksum, const Fabric::Memory& memory,
                  Fabric::Sent ended) {
  const std::uint64_t number = next_number_++;
  const Header header{htole64(ticket), htole32(checksum)};
  sends_.emplace(number, Send{this, number, header, Payload(memory), std::move(ended)});
  held_.push_back(number);
  post_held();
}

void Sender::progress() {
  worker_.progress();
  post_held();
}

/// The port of a receiver that has gone may belong to any worker by now, even to this one. So
/// another sender's greeting may stray here too, which says nothing about this connection.
void Sender::on_greeting(std::string_view greeting) {
  if (greeting == receiver_address_) {
    is_greeted_ = true;
  } else if (greeting == greeting_ || !decode_address(greeting)) {
    note(UCS_ERR_UNREACHABLE);
  }
}

void Sender::post_held() {
  if (!is_greeted_ || has_failed()) return;
  for (const std::uint64_t number : std::exchange(held_, {})) post(sends_.at(number));
}

void Sender::post(Send& send) {
  ucp_request_param_t how = send.payload.request(context_, &send);
  // So that a small parcel starts the handshake too, which UCX's keepalive needs.
  how.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
  how.flags = UCP_AM_SEND_FLAG_REPLY;
  if (context_.sends_eagerly(send.payload.size_bytes())) how.flags |= UCP_AM_SEND_FLAG_EAGER;
  how.cb.send = [](void* request, ucs_status_t status, void* user_data) {
    Send& done = *static_cast<Send*>(user_data);
    done.sender->context_.ucx.ucp_request_free(request);
    done.sender->note(status);
    done.sender->end(done, status);
  };
  void* const request =
      context_.ucx.ucp_am_send_nbx(endpoint_, parcel_message_id, &send.header, sizeof send.header,
                                   send.payload.buffer(), send.payload.count(), &how);
  worker_.rouse();
  if (UCS_PTR_IS_PTR(request)) return;
  note(UCS_PTR_STATUS(request));
  end(send, UCS_PTR_STATUS(request));
}

void Sender::note(ucs_status_t status) {
  if (!has_failed()) failure_ = status;
}

void Sender::end(Send& send, ucs_status_t status) {
  Status outcome;
  if (status != UCS_OK) {
    const bool is_cancelled = status == UCS_ERR_CANCELED && is_dismissed_;
    outcome = context_.failure(is_cancelled ? Code::cancelled : Code::unreachable,
                               "a parcel was not sent", status);
  }
  endings_.emplace_back([ended = std::move(send.ended), outcome] { ended(outcome); });
  sends_.erase(std::uint64_t{send.number});
}

}  // namespace kvactor::backends::ucx

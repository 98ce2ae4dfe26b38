#include "core/model/limits.hpp"
#include "messages/wire.hpp"
#include "runtime/operation/operation_state.hpp"
#include "runtime/wiring/node_actors.hpp"

// A call to a front end's service, admitted and timed like any other operation.

namespace kvactor::detail {
namespace {

class ServiceOperation final : public OperationState {
 public:
  ServiceOperation(std::shared_ptr<Gate> gate, NodeActors& node_actors, pb::Serve request,
                   core::Time deadline)
      : OperationState(std::move(gate)),
        node_actors_(node_actors),
        request_(std::move(request)),
        deadline_(deadline) {}

 private:
  void start(const core::KeepAlive& keep_alive) override {
    pb::Context& context = *request_.mutable_context();
    context.set_operation_id(id());
    context.set_remaining_ns(std::max(deadline_ - gate().now(), Duration(1)).count());
    node_actors_.ask_service(std::move(request_), [this, keep_alive, self = shared_from_this()](
                                                      const pb::ServiceReply& answer) {
      guarded([&] {
        complete(std::make_shared<Result<std::string>>(messages::status_of(answer), answer.body()));
      });
    });
  }

  [[nodiscard]] ResultPointer failed(Status reason) const override {
    return std::make_shared<Result<std::string>>(std::move(reason));
  }

  NodeActors& node_actors_;
  pb::Serve request_;
  core::Time deadline_;
};

}  // namespace

Operation<std::string> Node::call_service(std::string body, core::Time deadline,
                                          const std::string& trace_id) {
  pb::Serve request;
  request.set_body(std::move(body));
  request.mutable_context()->set_trace_id(trace_id.substr(0, core::max_text_bytes));
  auto operation =
      std::make_shared<ServiceOperation>(gate_, *node_actors_, std::move(request), deadline);
  gate_->submit(operation, deadline, core::Credit{operation->id(), core::Traffic::lookup, 0},
                WhenFull::wait);
  return Operation<std::string>(OperationHandle(std::move(operation)));
}

}  // namespace kvactor::detail

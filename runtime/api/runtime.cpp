#include "kvactor/runtime.hpp"

#include "core/model/limits.hpp"
#include "core/model/refusal.hpp"
#include "core/model/tally.hpp"
#include "core/observe/log.hpp"
#include "runtime/api/failures.hpp"
#include "runtime/config/settings.hpp"
#include "runtime/observe/metrics.hpp"
#include "runtime/wiring/node.hpp"

namespace kvactor {
namespace {

/// What the calls share that need a node of this process.
template <class Call>
auto with(const std::shared_ptr<detail::Node>& node, Call call) noexcept -> decltype(call()) {
  return detail::without_exceptions([&]() -> decltype(call()) {
    if (!node) return Status(Code::invalid_argument, "the runtime was never started");
    if (node->gate().is_inherited()) return detail::inherited_handle();
    return call();
  });
}

}  // namespace

std::string_view version() noexcept {
  return KVACTOR_VERSION;
}

Result<Runtime> Runtime::start(const Config& config) noexcept try {
  const Result<config::Settings> settings = config::resolve(config);
  if (!settings) return settings.status();

  for (const std::string& warning : settings->warnings) detail::warn(warning);
  auto node = detail::Node::start(*settings);
  if (!node) return node.status();
  if (const auto path = (*node)->block_path()) {
    core::log(LogLevel::info, "blocks go between hosts over " + detail::in_words(*path));
  }
  return Runtime(std::move(*node));
} catch (...) {
  return detail::status_of_exception();
}

Runtime& Runtime::operator=(Runtime&& other) noexcept {
  const Runtime dropped(std::exchange(node_, std::move(other.node_)));
  return *this;
}

Runtime::~Runtime() {
  if (node_ && node_->gate().is_inherited()) backends::leak(std::move(node_));
}

Result<Cache> Runtime::open(const CacheSpec& spec) const noexcept {
  return with(node_, [&] { return node_->open(spec); });
}

Status Runtime::prepare_gpu(std::int16_t index) const noexcept {
  return with(node_, [&] { return node_->prepare_gpu(index); });
}

Result<std::string> Runtime::metrics() const noexcept {
  return with(node_, [&]() -> Result<std::string> {
    return detail::prometheus_text(node_->metrics(), false);
  });
}

Correlation Runtime::correlation() const noexcept {
  return node_ ? Correlation(node_->correlator()) : Correlation();
}

Status Runtime::start_tracing(TraceOptions options) const noexcept {
  return with(node_, [&]() -> Status {
    if (!node_->gate().enter()) return core::explained(Code::shut_down);
    if (options.capacity == 0 || options.capacity > core::max_buffered) {
      return core::refuse(Code::invalid_argument, "the buffer has room for 1 to {} spans, not {}",
                          core::max_buffered, options.capacity);
    }
    if (node_->counters().spans->start(std::move(options), std::chrono::system_clock::now()))
      return {};
    return {Code::already_configured, "the runtime is tracing already"};
  });
}

Result<Spans> Runtime::take_spans() const noexcept {
  return with(node_, [&]() -> Result<Spans> { return node_->counters().spans->take(); });
}

Result<Spans> Runtime::stop_tracing() const noexcept {
  return with(node_, [&]() -> Result<Spans> { return node_->counters().spans->stop(); });
}

Statistics Runtime::statistics() const noexcept {
  return node_ ? node_->statistics() : Statistics();
}

void Runtime::shutdown() const noexcept {
  if (node_ && !node_->gate().is_inherited()) node_->shutdown();
}

}  // namespace kvactor

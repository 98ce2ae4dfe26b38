#include "kvactor/runtime.hpp"

#include "runtime/config/settings.hpp"
#include "runtime/failures.hpp"
#include "runtime/node.hpp"

namespace kvactor {

std::string_view version() noexcept {
  return KVACTOR_VERSION;
}

Result<Runtime> Runtime::start(const Config& config) noexcept try {
  const Result<config::Settings> settings = config::resolve(config);
  if (!settings) return settings.status();

  for (const std::string& warning : settings->warnings) detail::warn(warning);
  auto node = detail::Node::start(*settings);
  if (!node) return node.status();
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

Result<Cache> Runtime::open(const CacheSpec& spec) const noexcept try {
  if (!node_) return Status(Code::invalid_argument, "the runtime was never started");
  if (node_->gate().is_inherited()) return detail::inherited_handle();
  return node_->open(spec);
} catch (...) {
  return detail::status_of_exception();
}

Statistics Runtime::statistics() const noexcept {
  return node_ ? node_->statistics() : Statistics();
}

void Runtime::shutdown() const noexcept {
  if (node_ && !node_->gate().is_inherited()) node_->shutdown();
}

}  // namespace kvactor

#include "backends/transport/ucx/environment.hpp"

#include <set>
#include <utility>

#include <unistd.h>

namespace kvactor::backends::ucx {

TemporaryEnvironment::TemporaryEnvironment(const ForkGuard&, std::string_view hidden,
                                           const std::vector<const char*>& defaults)
    : hosts_(environ) {
  std::vector<char*> variables;
  std::set<std::string_view> names;
  const auto add = [&](const char* variable) {
    const std::string_view text = variable;
    if (names.insert(text.substr(0, text.find('='))).second) {
      variables.push_back(const_cast<char*>(variable));
    }
  };
  for (char** variable = hosts_; variable != nullptr && *variable != nullptr; ++variable) {
    if (hidden.empty() || !std::string_view(*variable).starts_with(hidden)) add(*variable);
  }
  for (const char* variable : defaults) add(variable);
  variables.push_back(nullptr);

  // Another thread may still be reading a copy, so none is ever freed. The guard protects the set.
  static auto* const copies = new std::set<std::vector<char*>>;
  copy_ = const_cast<char**>(copies->insert(std::move(variables)).first->data());
  environ = copy_;
}

TemporaryEnvironment::~TemporaryEnvironment() {
  // If the host has added a variable meanwhile, the C library may have freed the former list.
  if (environ == copy_) environ = hosts_;
}

}  // namespace kvactor::backends::ucx

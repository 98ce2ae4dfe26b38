#pragma once

#include "kvactor/options.hpp"
#include "python/native/arguments.hpp"

namespace kvactor::python {

/// The options that a call of a cache was given. Without an `external_id`, it takes that of the
/// caller's innermost `scope` of `correlation`, which is a `kvactor.Correlation`.
Options options_of(const Arguments& given, nb::handle correlation);

/// What the arguments `query` and `window` of a match ask for.
Query query_of(const Arguments& given);

}  // namespace kvactor::python

#pragma once

// The whole public API. Nothing in `kvactor::detail` is part of it, nor is a constructor that takes
// one of those types.

#include "kvactor/backends.hpp"
#include "kvactor/buffers.hpp"
#include "kvactor/cache.hpp"
#include "kvactor/config.hpp"
#include "kvactor/correlation.hpp"
#include "kvactor/events.hpp"
#include "kvactor/key.hpp"
#include "kvactor/labels.hpp"
#include "kvactor/log.hpp"
#include "kvactor/operation.hpp"
#include "kvactor/options.hpp"
#include "kvactor/report.hpp"
#include "kvactor/result.hpp"
#include "kvactor/runtime.hpp"
#include "kvactor/spec.hpp"
#include "kvactor/statistics.hpp"
#include "kvactor/stream.hpp"
#include "kvactor/trace.hpp"
#include "kvactor/units.hpp"

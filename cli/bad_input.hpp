#pragma once

#include "bench/bad_input.hpp"

namespace kvactor::cli {

// It is defined beside `Child`, which carries it from one process to another.
using bench::BadInput;

}  // namespace kvactor::cli

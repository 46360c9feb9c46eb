#pragma once

#include "dipu/backend/observers/fallback_counter.h"

namespace dipu::backend {

// Attaches what DIPU_ON_FALLBACK and DIPU_DUMP_OP_ARGS ask for.
void install_reports();

// The fallbacks since the import. Null unless DIPU_ON_FALLBACK is REPORT.
FallbackCounter* process_fallback_counter();

// Removes the file in which they are kept until they have been reported.
void remove_fallback_file();

}  // namespace dipu::backend

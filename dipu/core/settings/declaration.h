#pragma once

#include "dipu/core/settings/setting.h"
#include "dipu/vendor.h"

namespace dipu {

// A vendor's setting as a row of the table, with text that lives as long as the process. Throws
// std::runtime_error, which names the setting and its flaw.
Setting read_declaration(const DipuSetting& declared);

}  // namespace dipu

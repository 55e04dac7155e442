#pragma once

namespace strop {

/// As in "0.1.0".
const char* version();

}  // namespace strop

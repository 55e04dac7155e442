#pragma once

#include <string>
#include <string_view>

// Names in a model are any bytes.

namespace strop {

/// With each byte that is not part of valid UTF-8 written as \xNN.
std::string as_utf8(std::string_view bytes);

/// The same, and with the control characters but for line feeds and tabs, which a terminal would obey.
std::string for_terminal(std::string_view bytes);

}  // namespace strop

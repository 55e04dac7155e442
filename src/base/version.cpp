#include "base/version.h"

namespace strop {

const char* version() { return STROP_VERSION; }

}  // namespace strop

#pragma once

#include "remote/runner.h"

namespace strop::test {

/// An Arm worker under QEMU, which `./dev test` builds.
std::shared_ptr<Runner> arm_emulator();

}  // namespace strop::test

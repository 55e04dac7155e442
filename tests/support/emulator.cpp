#include "support/emulator.h"

namespace strop::test {

std::shared_ptr<Runner> arm_emulator() {
  const std::vector<std::string> command{"qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", STROP_ARM_WORKER};
  static const auto runner = std::make_shared<Runner>(
      std::vector<Address>{{"QEMU", [command] { return std::make_unique<Channel>(command, true); }}},
      std::vector<Address>(), false);
  return runner;
}

}  // namespace strop::test

#pragma once

namespace strop {

/// Long work calls this often, from any thread. Some twenty times a second it calls the handler, which may
/// end the work by throwing something that is no Error.
void poll_interrupt();
void set_interrupt_handler(void (*handler)());

}  // namespace strop

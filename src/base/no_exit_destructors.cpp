// Linked with --wrap=__cxa_atexit, this keeps a library's static objects from ever being destroyed. A process
// may exit while another of its threads is still compiling, and so using them.

// NOLINTNEXTLINE(bugprone-reserved-identifier): the linker's name
extern "C" int __wrap___cxa_atexit(void (* /*destroy*/)(void*), void* /*object*/, void* /*library*/) {
  return 0;
}

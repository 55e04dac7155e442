#pragma once

#include <cstdint>

namespace strop {

/// Gives a thread the standard floating-point mode, whatever its own is, and then puts that back.
class FloatMode {
 public:
  FloatMode() { flush_denormals(false); }
  FloatMode(const FloatMode&) = delete;
  FloatMode& operator=(const FloatMode&) = delete;
  ~FloatMode() { set_control(own_); }

  /// Sets whether denormals count as zero. Either way results round to the nearest, and nothing traps.
  void flush_denormals(bool flushes) {
    const uint32_t wanted = flushes ? usual | flushing : usual;
    if (wanted != present_) set_control(wanted | (own_ & raised_flags));
    present_ = wanted;
  }

  // The control register and its bits.
#ifdef __aarch64__
  static constexpr uint32_t raised_flags = 0;  // they have a register of their own
  static constexpr uint32_t usual = 0;
  static constexpr uint32_t flushing = 1 << 24;
  static constexpr uint32_t rounding_up = 1 << 22;

  static uint32_t control() {
    uint64_t bits = 0;
    asm volatile("mrs %0, fpcr" : "=r"(bits));
    return static_cast<uint32_t>(bits);
  }
  static void set_control(uint32_t bits) { asm volatile("msr fpcr, %0" : : "r"(uint64_t{bits}) : "memory"); }
#else
  static constexpr uint32_t raised_flags = 0x3F;
  static constexpr uint32_t usual = 0x1F80;
  static constexpr uint32_t flushing = 0x8040;  // of operands and of results
  static constexpr uint32_t rounding_up = 0x4000;

  static uint32_t control() { return __builtin_ia32_stmxcsr(); }
  static void set_control(uint32_t bits) { __builtin_ia32_ldmxcsr(bits); }
#endif

 private:
  uint32_t own_ = control();
  uint32_t present_ = own_ & ~raised_flags;
};

}  // namespace strop

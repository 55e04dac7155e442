#pragma once

#include <xmmintrin.h>

namespace strop {

/// Gives a thread the standard floating-point mode, whatever its own is, and then puts that back.
class FloatMode {
 public:
  FloatMode() { flush_denormals(false); }
  FloatMode(const FloatMode&) = delete;
  FloatMode& operator=(const FloatMode&) = delete;
  ~FloatMode() { _mm_setcsr(own_); }

  /// Either way it rounds to the nearest, and nothing traps.
  void flush_denormals(bool flushes) {
    const unsigned wanted = flushes ? usual | denormals_are_zero | flush_to_zero : usual;
    if (wanted != present_) _mm_setcsr(wanted | (own_ & raised_flags));
    present_ = wanted;
  }

 private:
  static constexpr unsigned raised_flags = 0x3F;
  static constexpr unsigned denormals_are_zero = 0x40;
  static constexpr unsigned usual = 0x1F80;
  static constexpr unsigned flush_to_zero = 0x8000;

  unsigned own_ = _mm_getcsr();
  unsigned present_ = own_ & ~raised_flags;
};

}  // namespace strop

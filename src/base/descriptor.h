#pragma once

#include <unistd.h>

#include <cerrno>
#include <string>
#include <system_error>

namespace strop {

/// Closes a file when it goes out of scope. The number is negative if opening failed.
struct Descriptor {
  int number;

  explicit Descriptor(int opened) : number(opened) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { reset(-1); }

  void reset(int opened) {
    if (number >= 0) close(number);
    number = opened;
  }
};

/// What `errno` says.
inline std::string system_error_text() { return std::generic_category().message(errno); }

}  // namespace strop

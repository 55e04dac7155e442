#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

namespace strop {

/// Anything that strop refuses or fails to do. The message says where, what, and what to do.
struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// A valid model that uses something strop does not implement.
struct Unsupported : Error {
  using Error::Error;
};

/// Tensors that do not suit a compiled program: their count, type, shape or index values.
struct InputError : Error {
  using Error::Error;
};

/// The system refused memory. Whatever was running can be tried again with less.
struct OutOfMemory : Error {
  using Error::Error;
};

template <class Kind = Error, class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> message, Args&&... args) {
  throw Kind(fmt::format(message, std::forward<Args>(args)...));
}

/// Throws unless `condition` holds. The arguments are evaluated either way, so a costly one belongs in
/// `fail`.
template <class Kind = Error, class... Args>
void require(bool condition, fmt::format_string<Args...> message, Args&&... args) {
  if (!condition) fail<Kind>(message, std::forward<Args>(args)...);
}

/// Runs `body`, and puts `where` before the message of any error, which keeps its class. A failed `at`
/// becomes an Error too, so importers need not check the length of every list that a model gives.
template <class Body>
auto within(std::string_view where, Body body) {
  try {
    return body();
  } catch (const Unsupported& error) {
    fail<Unsupported>("{}: {}", where, error.what());
  } catch (const InputError& error) {
    fail<InputError>("{}: {}", where, error.what());
  } catch (const OutOfMemory& error) {
    fail<OutOfMemory>("{}: {}", where, error.what());
  } catch (const Error& error) {
    fail("{}: {}", where, error.what());
  } catch (const std::out_of_range&) {
    fail("{}: one of its lists or shapes is too short", where);
  }
}

/// Tells the user of a problem that strop works around. Goes to stderr unless a handler is set.
void warn(const std::string& message);
void set_warning_handler(void (*handler)(const std::string&));

}  // namespace strop

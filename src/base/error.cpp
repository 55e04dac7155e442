#include "base/error.h"

#include <atomic>
#include <cstdio>

#include "base/escaping.h"

namespace strop {
namespace {

void print_warning(const std::string& message) { fmt::print(stderr, "strop: {}\n", message); }

std::atomic<void (*)(const std::string&)> warning_handler = print_warning;

}  // namespace

void warn(const std::string& message) { warning_handler.load()(for_terminal(message)); }
void set_warning_handler(void (*handler)(const std::string&)) { warning_handler = handler; }

}  // namespace strop

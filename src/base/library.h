#pragma once

#include <string>
#include <vector>

namespace strop {

/// A shared library that strop works without, and so finds at run time. It is never unloaded.
class Library {
 public:
  /// The first of `places` that loads, or only the one that `variable` names if that is set. Otherwise it
  /// throws an Error that has `complaint` and the cause.
  Library(const char* variable, const std::vector<std::string>& places, const std::string& complaint);

  template <class Function>
  void bind(Function*& function, const char* name) const {
    function = reinterpret_cast<Function*>(address_of(name));
  }

 private:
  void* address_of(const char* name) const;

  void* handle_ = nullptr;
  std::string place_;
};

}  // namespace strop

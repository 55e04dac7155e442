#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

// While the interpreter exits, it ends any daemon thread that asks for the GIL by unwinding its stack. That
// would abort at the first destructor, or free Python's objects without the GIL. Such a thread sleeps here
// instead.

namespace strop {

namespace nb = nanobind;

/// `work` may give up the GIL or take it, and throws nothing.
template <class Work>
[[gnu::noinline]] void or_sleep_for_ever(Work work) {
  struct Guard {
    bool has_returned = false;
    ~Guard() {
      while (!has_returned) pause();
    }
  } guard;
  work();
  guard.has_returned = true;
}

class WithoutGil {
 public:
  WithoutGil() = default;
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil() {
    or_sleep_for_ever([&] { PyEval_RestoreThread(state_); });
  }

 private:
  PyThreadState* state_ = PyEval_SaveThread();
};

using Unlocked = nb::call_guard<WithoutGil>;

class WithGil {
 public:
  WithGil() {
    // Once the interpreter is gone, asking would crash. The thread that ends it has a state until then.
    while (Py_IsInitialized() == 0 && PyGILState_GetThisThreadState() == nullptr) pause();
    or_sleep_for_ever([&] { state_ = PyGILState_Ensure(); });
  }
  WithGil(const WithGil&) = delete;
  WithGil& operator=(const WithGil&) = delete;
  ~WithGil() { PyGILState_Release(state_); }

 private:
  PyGILState_STATE state_{};
};

/// Takes the result of a function of Python's C API.
inline nb::object checked(PyObject* result) {
  if (result == nullptr) nb::raise_python_error();
  return nb::steal(result);
}

inline nb::object call_with(nb::handle function, const nb::tuple& arguments) {
  PyObject* result = nullptr;
  or_sleep_for_ever([&] { result = PyObject_Call(function.ptr(), arguments.ptr(), nullptr); });
  return checked(result);
}

template <class... Arguments>
nb::object call(nb::handle function, Arguments&&... arguments) {
  return call_with(function, nb::make_tuple<nb::rv_policy::copy>(std::forward<Arguments>(arguments)...));
}

/// For C++ to call from any thread. `function` must outlive it.
inline auto callback_to(nb::handle function) {
  return [function](const auto&... arguments) {
    const WithGil gil;
    call(function, arguments...);
  };
}

}  // namespace strop

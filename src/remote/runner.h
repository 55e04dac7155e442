#pragma once

#include "remote/pool.h"

namespace strop {

/// Where models are run and timed: one or more machines of one kind, and perhaps others that compile for
/// them.
class Runner {
 public:
  /// A worker on this machine.
  Runner() : devices({local_address()}, true), builders_({}), host_(this_host()) {}
  /// Connects to all. Devices that differ from most of the others are left out, with a warning.
  Runner(std::vector<Address> measuring, std::vector<Address> building, bool devices_compile);

  /// One machine, at a URL as `ssh_address` takes it.
  static std::shared_ptr<Runner> over_ssh(const std::string& url);

  const Host& host() const { return host_; }

  /// As `find_gpu`, on its machines.
  Gpu find_gpu(std::string_view name);

  /// Whether some workers compile.
  bool compiles() const { return has_builders_ || devices_compile_; }
  /// The object code of each text. Empty if the workers could not give it.
  std::vector<std::string> compile(const std::vector<std::string>& texts, const Poll& poll);

  Pool devices;

 private:
  Pool builders_;
  Host host_;
  std::atomic<bool> has_builders_ = false;
  bool devices_compile_ = false;
  Renewed<std::mutex> gpus_mutex_;
  std::map<std::string, Gpu> gpus_;
};

}  // namespace strop

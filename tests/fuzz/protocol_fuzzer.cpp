// The libFuzzer target for a worker's messages. Any bytes must give an Error, or a message that survives
// being sent again. A worker also does what a request asks, short of running its code.

#include "worker/server.h"

namespace strop::worker {
namespace {

template <class Message>
std::optional<Message> read(const std::string& bytes) {
  std::optional<Message> message;
  try {
    message = from_message<Message>(bytes);
  } catch (const Error&) {
    return std::nullopt;
  }
  const std::string again = to_message(*message);
  require(to_message(from_message<Message>(again)) == again, "sending changed a message");
  return message;
}

void serve(Request request) {
  request.job.reset();
  request.peaks.reset();
  request.texts.clear();
  if (request.install) request.install->weights.reset();
  if (request.install) request.call.reset();
  Server().reply_to(std::move(request));
}

}  // namespace
}  // namespace strop::worker

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace strop::worker;
  const std::string body(reinterpret_cast<const char*>(data), size);
  const uint64_t length = size;
  for (const std::string& bytes :
       {body, std::string(reinterpret_cast<const char*>(&length), sizeof(length)) + body}) {
    read<Hello>(bytes);
    read<Reply>(bytes);
    if (std::optional<Request> request = read<Request>(bytes)) serve(*std::move(request));
  }
  return 0;
}

#include "worker/server.h"

#include "base/cores.h"
#include "base/numbers.h"
#include "codegen/machine_code.h"
#include "device/choice.h"
#include "runtime/faults.h"

namespace strop::worker {

Hello Server::hello() { return {this_host(), has_code_generator()}; }

Reply Server::perform(Request request) {
  Reply reply;
  for (const int64_t number : request.drops) store_.drop(number);
  if (request.job) reply.answer = timer_.answer(*request.job);
  if (request.upload) store_.upload(*request.upload);
  if (request.install) store_.install(*std::move(request.install));
  if (request.call) reply.result = store_.call(*std::move(request.call));
  if (request.peaks) reply.peaks = measure_peaks(*request.peaks, Team::own);
  if (request.gpu) reply.gpu = find_gpu(*request.gpu);
  reply.objects.resize(request.texts.size());
  if (!request.texts.empty())
    for_each_on_all_cores(length(request.texts),
                          [&](int i) { reply.objects[i] = object_code(request.texts[i]); });
  return reply;
}

Reply Server::reply_to(Request request) {
  using Failure = Reply::Failure;
  try {
    return perform(std::move(request));
  } catch (const BadIndex& error) {
    return {Failure::index, error.what()};
  } catch (const InputError& error) {
    return {Failure::input, error.what()};
  } catch (const Unsupported& error) {
    return {Failure::unsupported, error.what()};
  } catch (const OutOfMemory& error) {
    return {Failure::memory, error.what()};
  } catch (const DeviceTaken& error) {
    return {Failure::device_taken, error.what()};
  } catch (const DeviceLost& error) {
    return {Failure::device_lost, error.what()};
  } catch (const std::bad_alloc&) {
    return {Failure::memory, "the worker is out of memory"};
  } catch (const Error& error) {
    return {Failure::other, error.what()};
  }
}

}  // namespace strop::worker

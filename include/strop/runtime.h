/* libstrop_runtime: runs a model that `strop build` or `save()` wrote. It needs no Python and no LLVM.
 *
 * A function that can fail returns a status, and `strop_last_error` then has the message. Any number of
 * threads may run one model at once. An artifact holds machine code: load only one that you would trust as a
 * library. */

#ifndef STROP_RUNTIME_H
#define STROP_RUNTIME_H

#include <stdint.h>

#include "dlpack/dlpack.h"

#ifdef __cplusplus
extern "C" {
#endif

#define STROP_API __attribute__((visibility("default")))

/* NOLINTBEGIN(modernize-use-using): this is C */

typedef enum {
  STROP_OK = 0,
  STROP_ERROR = 1,       /* a file that cannot be read, is damaged, or is not for this processor */
  STROP_INPUT_ERROR = 2, /* an argument, or a tensor's type, shape or index values */
  STROP_UNSUPPORTED = 3, /* a valid call that the model was not compiled for, or that C cannot make */
  STROP_OUT_OF_MEMORY = 4
} StropStatus;

typedef struct StropModel StropModel;

/* An input or an output. It lives as long as its model. */
typedef struct {
  const char* name;
  DLDataType dtype;              /* a boolean is {6, 8, 1}, which later versions of DLPack call kDLBool */
  int ndim;                      /* -1 if the model does not say */
  const int64_t* shape;          /* -1 for a size that may vary */
  const char* const* size_names; /* of the sizes that vary, such as "batch"; empty for the others */
  int is_optional;
} StropPort;

/* One of transformers' generation settings, such as {"max_new_tokens", 64}. A name that comes again makes a
 * list, and NaN puts a setting back to its default. */
typedef struct {
  const char* name;
  double value;
} StropSetting;

/* All but `inputs` may be zero. Tokens and masks are int64[rows, length]. */
typedef struct {
  const DLTensor* inputs;            /* the prompts, or whatever the model's encoder takes */
  const DLTensor* attention_mask;    /* 0 for padding */
  const DLTensor* decoder_input_ids; /* for a model with an encoder; by default its start token */
  const StropSetting* settings;      /* in place of the checkpoint's */
  int setting_count;
  /* Gets the next token of each row, on the calling thread. Any result but 0 ends the generation there. */
  int (*on_tokens)(const int64_t* tokens, int rows, void* context);
  void* context;
} StropRequest;

/* NOLINTEND(modernize-use-using) */

/* As in "0.1.0". */
STROP_API const char* strop_version(void);

/* Of this thread's last failure. It is valid until the next. */
STROP_API const char* strop_last_error(void);

/* Maps the file, checks it, and takes the best of its targets that this processor runs. With 0 `threads` it
 * uses as many as the model was compiled for, or fewer if the process has fewer cores. */
STROP_API StropStatus strop_load(const char* path, int threads, StropModel** model);

/* A model that writes to its buffers keeps them from call to call, and its calls take turns. This gives
 * another handle for it, which shares its code and weights and has buffers of its own, as they were saved.
 * Free each with `strop_unload`, in any order. */
STROP_API StropStatus strop_new_session(const StropModel* model, StropModel** session);

/* The next call finds the buffers as they were saved. A generator frees its caches. */
STROP_API void strop_reset(StropModel* model);

/* No call may be under way. Outputs stay valid. NULL is ignored. */
STROP_API void strop_unload(StropModel* model);

/* The one that was taken, such as "x86-64-v3". */
STROP_API const char* strop_target(const StropModel* model);

STROP_API int strop_input_count(const StropModel* model);
STROP_API int strop_output_count(const StropModel* model);

/* NULL if there is none with that index. */
STROP_API const StropPort* strop_input(const StropModel* model, int index);
STROP_API const StropPort* strop_output(const StropModel* model, int index);

/* `inputs` are on the CPU, in the order of `strop_input`. One that is not row-major is copied. An optional
 * one may be NULL, or be left out at the end.
 *
 * Each of `outputs` gets a new row-major tensor, which the caller frees with `tensor->deleter(tensor)`, or
 * NULL if it is optional and absent. After a failure all are NULL. */
STROP_API StropStatus strop_run(StropModel* model, const DLTensor* const* inputs, int input_count,
                                DLManagedTensor** outputs, int output_count);

/* For a model that generates. `sequences` gets a new int64[rows, length], which begins with the decoder's
 * prompts and is freed as an output is. A request reuses what an earlier one computed of the same prompt. */
STROP_API StropStatus strop_generate(StropModel* model, const StropRequest* request,
                                     DLManagedTensor** sequences);

#ifdef __cplusplus
}
#endif

#endif

/* Continues a prompt of token ids, and prints each new one as it comes.
 *
 *   strop build HuggingFaceTB/SmolLM2-135M-Instruct -o chat.strop --precision int4-weights
 *   ./generate chat.strop 20 504 3575 282 4649 314
 */

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <strop/runtime.h>

enum { most_tokens = 4096 };

static int print_token(const int64_t* tokens, int rows, void* stream) {
  (void)rows;
  return fprintf(stream, "%" PRId64 "\n", tokens[0]) < 0 || fflush(stream) != 0;
}

int main(int argc, char** argv) {
  static int64_t tokens[most_tokens];
  int64_t shape[] = {1, argc - 3};
  if (shape[1] < 1 || shape[1] > most_tokens) {
    fprintf(stderr, "usage: generate MODEL.strop MAX_NEW_TOKENS TOKEN...\n");
    return 2;
  }
  for (int i = 0; i < shape[1]; ++i) tokens[i] = strtoll(argv[3 + i], NULL, 10);
  const DLTensor prompt = {tokens, {kDLCPU, 0}, 2, {kDLInt, 64, 1}, shape, NULL, 0};
  const StropSetting settings[] = {{"max_new_tokens", strtod(argv[2], NULL)}};
  const StropRequest request = {.inputs = &prompt,
                                .settings = settings,
                                .setting_count = 1,
                                .on_tokens = print_token,
                                .context = stdout};

  StropModel* model = NULL;
  DLManagedTensor* sequences = NULL;
  if (strop_load(argv[1], 0, &model) != STROP_OK || strop_generate(model, &request, &sequences) != STROP_OK) {
    fprintf(stderr, "%s\n", strop_last_error());
    strop_unload(model);
    return 1;
  }
  sequences->deleter(sequences);
  strop_unload(model);
  return 0;
}

/* Reads sentences from standard input, and embeds them. A line has a label, a count, and tokens. */

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "minilm.h"

enum { MOST_TOKENS = 512, WIDTH = 384 };

#define CHECK(name, call)                                       \
    do {                                                        \
        int code = name##_##call;                               \
        if (code) {                                             \
            fprintf(stderr, #name ": %s\n", name##_error(code)); \
            exit(1);                                            \
        }                                                       \
    } while (0)

/* Returns 0 if there is no further sentence. */
static int embed_next(minilm_model *model, int64_t *label, float embedding[WIDTH]) {
    int64_t length, tokens[MOST_TOKENS], mask[MOST_TOKENS], types[MOST_TOKENS] = {0};
    if (scanf("%" SCNd64 " %" SCNd64, label, &length) != 2 || length > MOST_TOKENS) return 0;
    for (int i = 0; i < length; i++) {
        if (scanf("%" SCNd64, &tokens[i]) != 1) return 0;
        mask[i] = 1;
    }
    const int64_t dims[] = {[minilm_DIM_batch_size] = 1, [minilm_DIM_sequence_length] = length};
    const void *inputs[] = {tokens, mask, types};
    void *outputs[] = {embedding};
    CHECK(minilm, run(model, dims, inputs, outputs));
    return 1;
}

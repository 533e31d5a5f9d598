/* Prints the start of each sentence's embedding. */

#include "sentences.h"

int main(int argc, char **argv) {
    if (argc != 2) return fprintf(stderr, "usage: serve MINILM_WEIGHTS < SENTENCES\n"), 2;
    minilm_model *model;
    CHECK(minilm, create(argv[1], 0, &model));

    int64_t label;
    float y[WIDTH];
    while (embed_next(model, &label, y))
        printf("% .5f % .5f % .5f % .5f ...\n", y[0], y[1], y[2], y[3]);

    minilm_destroy(model);
    return 0;
}

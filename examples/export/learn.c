/* Trains a classifier on the embeddings of labelled sentences, from its last checkpoint on. */

#include "classifier.h"
#include "sentences.h"

enum { MOST_ROWS = 256, STEPS = 20 };

static float embeddings[MOST_ROWS][WIDTH];
static int64_t labels[MOST_ROWS];

int main(int argc, char **argv) {
    if (argc != 4)
        return fprintf(stderr, "usage: learn MINILM_WEIGHTS WEIGHTS CHECKPOINT < SENTENCES\n"), 2;
    minilm_model *encoder;
    classifier_model *model;
    CHECK(minilm, create(argv[1], 0, &encoder));
    FILE *earlier = fopen(argv[3], "rb");
    CHECK(classifier, create(earlier ? argv[3] : argv[2], 1, &model));
    if (earlier) fclose(earlier);

    int64_t rows = 0;
    while (rows < MOST_ROWS && embed_next(encoder, &labels[rows], embeddings[rows])) rows++;

    const void *inputs[] = {embeddings, labels};
    for (int step = 1; step <= STEPS; step++) {
        float loss;
        CHECK(classifier, step(model, &rows, inputs, 0.02f, &loss));
        if (step == 1 || step == STEPS) printf("step %d: loss %.4f\n", step, loss);
    }
    CHECK(classifier, save(model, argv[3]));

    classifier_destroy(model);
    minilm_destroy(encoder);
    return 0;
}

/* Calls a model that was exported under the name "model", as from_c.py asks on standard input.
 *
 * A request is a count and then that many blobs, each a size and its bytes. The first blob names
 * the function. Each has memory of exactly its size, and an empty one is null. The answer is the
 * code, its message, and the blobs as the call has left them. */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "model.h"

enum { MOST_BLOBS = 256 };

static int call(model_model **model, void **blob) {
    const char *name = blob[0];
    if (!strcmp(name, "create")) {
        model_destroy(*model);
        return model_create(blob[1], *(int *)blob[2], model);
    }
    if (!strcmp(name, "output_shape")) return model_output_shape(blob[1], *(int *)blob[2], blob[3]);
    if (!strcmp(name, "run"))
        return model_run(*model, blob[1], (const void **)blob + 2 + model_OUTPUTS, blob + 2);
#ifdef TRAINS
    if (!strcmp(name, "step"))
        return model_step(*model, blob[1], (const void **)blob + 4, *(float *)blob[2], blob[3]);
    if (!strcmp(name, "save")) return model_save(*model, blob[1]);
#endif
    abort();
}

static void send(const void *bytes, int64_t size) {
    fwrite(&size, sizeof size, 1, stdout);
    if (size) fwrite(bytes, 1, size, stdout);
}

int main(void) {
    model_model *model = NULL;
    int64_t count, sizes[MOST_BLOBS];
    while (fread(&count, sizeof count, 1, stdin)) {
        void *blobs[MOST_BLOBS] = {NULL};
        for (int i = 0; i < count; i++) {
            if (!fread(&sizes[i], sizeof *sizes, 1, stdin)) abort();
            if (sizes[i] && !fread(blobs[i] = malloc(sizes[i]), sizes[i], 1, stdin)) abort();
        }
        int code = call(&model, blobs);
        send(&code, sizeof code);
        send(model_error(code), strlen(model_error(code)));
        for (int i = 0; i < count; i++) {
            send(blobs[i], sizes[i]);
            free(blobs[i]);
        }
        fflush(stdout);
    }
    model_destroy(model);
    return 0;
}

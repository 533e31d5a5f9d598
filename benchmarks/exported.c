/* Times a model that was exported under the name "model", and has one output.
 *
 * Arguments: threads, seconds, the number of the output's bytes, and then each dimension.
 * It reads the inputs from the files 0, 1, ..., and writes the output to the file "output". */

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "model.h"

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

static void *contents(int number) {
    char name[16];
    sprintf(name, "%d", number);
    FILE *file = fopen(name, "rb");
    fseek(file, 0, SEEK_END);
    long size = ftell(file);
    void *data = malloc(size);
    rewind(file);
    return fread(data, size, 1, file) ? data : NULL;
}

static void check(int code) {
    if (code) exit((fprintf(stderr, "%s\n", model_error(code)), 1));
}

int main(int argc, char **argv) {
    int64_t dims[model_DIMS + 1];
    const void *inputs[model_INPUTS];
    void *output = malloc(atol(argv[3]));
    for (int i = 4; i < argc; i++) dims[i - 4] = atol(argv[i]);
    for (int i = 0; i < model_INPUTS; i++) inputs[i] = contents(i);

    model_model *model;
    check(model_create("model.weights", atoi(argv[1]), &model));
    check(model_run(model, dims, inputs, &output));
    printf("%f\n", now());
    for (double start = now(), end = start + atof(argv[2]); start < end; start = now()) {
        check(model_run(model, dims, inputs, &output));
        printf("%f\n", now() - start);
    }
    fwrite(output, atol(argv[3]), 1, fopen("output", "wb"));

    FILE *status = fopen("/proc/self/status", "r");
    for (char line[256]; fgets(line, sizeof line, status);) fputs(line, stderr);
}

# make serve   prints MiniLM's embedding of each sentence, from C
# make learn   goes on training a classifier on those embeddings; run it again to resume
# make check   runs both under AddressSanitizer and its leak check
#
# Exporting needs: pip install huggingface_hub tokenizers
# For an Arm device: make TARGET=neon CC=aarch64-linux-gnu-gcc, and copy build/ to it.

PYTHON ?= python3
TARGET ?= native
BUILD ?= build
CFLAGS ?= -O2
override CFLAGS += -std=c99 -Wall -Wextra -I$(BUILD)
LDLIBS := -lm -pthread
EXPORT := $(PYTHON) -m benday export --target $(TARGET)

.PHONY: all serve learn check clean

all: $(BUILD)/serve $(BUILD)/learn

serve: $(BUILD)/serve
	cd $(BUILD) && env -i ./serve minilm.weights < new.txt

learn: $(BUILD)/learn
	cd $(BUILD) && env -i ./learn minilm.weights classifier.weights learned.safetensors < known.txt

check:
	$(MAKE) serve learn BUILD=$(BUILD)/checked CFLAGS="-g -fsanitize=address"
	$(MAKE) learn BUILD=$(BUILD)/checked

clean:
	rm -rf $(BUILD)

$(BUILD)/minilm.onnx: prepare.py
	$(PYTHON) prepare.py $(BUILD)

$(BUILD)/minilm.o: $(BUILD)/minilm.onnx
	$(EXPORT) $< -o $(BUILD)/minilm

$(BUILD)/classifier.o: $(BUILD)/minilm.onnx
	$(EXPORT) $(BUILD)/classifier.onnx -o $(BUILD)/classifier --loss cross-entropy

$(BUILD)/serve: serve.c sentences.h $(BUILD)/minilm.o
	$(CC) $(CFLAGS) $(filter-out %.h,$^) -o $@ $(LDLIBS)

$(BUILD)/learn: learn.c sentences.h $(BUILD)/minilm.o $(BUILD)/classifier.o
	$(CC) $(CFLAGS) $(filter-out %.h,$^) -o $@ $(LDLIBS)

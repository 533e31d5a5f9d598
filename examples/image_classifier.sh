#!/bin/sh
# Gives an ImageNet classifier a new head, and trains that on a folder with a folder for each class.
# Usage: image_classifier.sh MODEL.onnx TRAINING_FOLDER TEST_FOLDER
# Needs the extra "images".
set -e

benday train "$1" --data "$2" --new-head --lr 0.01 --epochs 4 --batch-size 16 --schedule cosine \
    --validation 0.2 --keep-best loss -o classifier.onnx
benday evaluate classifier.onnx --data "$3" --metric f1

"""The example that generates text gives, with its cache, the tokens that a full pass would."""

import itertools
import runpy

import numpy as np
import onnx
import onnx.parser
from repository import ROOT

import benday

VOCABULARY, POSITIONS, WIDTH = 23, 11, 7
DECODER = f"""
<ir_version: 8, opset_import: ["" : 17]>
decoder (
    int64[1, length] input_ids,
    int64[1, total] attention_mask,
    int64[1, length] position_ids,
    float[1, 1, past, {WIDTH}] "past_key_values.0.key",
    float[1, 1, past, {WIDTH}] "past_key_values.0.value"
) => (
    float[1, length, {VOCABULARY}] logits,
    float[1, 1, total, {WIDTH}] "present.0.value",
    float[1, 1, total, {WIDTH}] "present.0.key"
) <int64[1] heads = {{1}}> {{
    word = Gather(words, input_ids)
    place = Gather(places, position_ids)
    embedded = Add(word, place)
    x = Unsqueeze(embedded, heads)
    value = Sin(x)
    "present.0.key" = Concat<axis = 2>("past_key_values.0.key", x)
    "present.0.value" = Concat<axis = 2>("past_key_values.0.value", value)
    keys = Transpose<perm = [0, 1, 3, 2]>("present.0.key")
    scores = MatMul(x, keys)
    mask = Cast<to = 1>(attention_mask)
    masked = Mul(scores, mask)
    mixed = MatMul(masked, "present.0.value")
    merged = Squeeze(mixed, heads)
    logits = MatMul(merged, head)
}}
"""
"""It needs no causal mask, since it has one layer and only the last position's logits are used."""


def test_the_cache_gives_the_tokens_of_a_full_pass():
    random, model = np.random.default_rng(0), onnx.parser.parse_model(DECODER)
    words = random.standard_normal((VOCABULARY, WIDTH), np.float32)
    places = random.standard_normal((POSITIONS, WIDTH), np.float32)
    head = random.standard_normal((WIDTH, VOCABULARY), np.float32)
    for name, weight in {"words": words, "places": places, "head": head}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))

    prompt, expected = [3, 17, 5], []
    for _ in range(5):
        tokens = prompt + expected
        x = words[tokens] + places[: len(tokens)]
        expected.append(int((x[-1] @ x.T @ np.sin(x) @ head).argmax()))
    assert len(set(expected)) > 2

    generate = runpy.run_path(str(ROOT / "examples" / "generate.py"))["generate"]
    session = benday.InferenceSession(model.SerializeToString())
    assert list(itertools.islice(generate(session, prompt), 5)) == expected

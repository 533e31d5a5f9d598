"""`generate` gives, with its cache, the tokens that a full pass would."""

import numpy as np
import onnx
import onnx.parser
import pytest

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


PROMPT = [3, 17, 5]


@pytest.fixture(scope="module")
def decoder():
    """A session, and a function that gives the next logits from all the tokens."""
    random, model = np.random.default_rng(0), onnx.parser.parse_model(DECODER)
    words = random.standard_normal((VOCABULARY, WIDTH), np.float32)
    places = random.standard_normal((POSITIONS, WIDTH), np.float32)
    head = random.standard_normal((WIDTH, VOCABULARY), np.float32)
    for name, weight in {"words": words, "places": places, "head": head}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))

    def logits(tokens):
        x = words[tokens] + places[: len(tokens)]
        return x[-1] @ x.T @ np.sin(x) @ head

    return benday.InferenceSession(model.SerializeToString()), logits


def test_the_cache_gives_the_tokens_of_a_full_pass(decoder):
    (session, logits), expected = decoder, []
    for _ in range(5):
        expected.append(int(logits(PROMPT + expected).argmax()))
    assert len(set(expected)) > 2
    tokens = lambda **settings: list(benday.generate(session, PROMPT, max_new_tokens=5, **settings))
    assert (
        tokens() == tokens(temperature=9, top_k=1) == tokens(temperature=9, top_p=1e-9) == expected
    )
    end = expected[-1]
    for stop in (end, [end], {end}, iter([end]), np.array([end])):
        assert tokens(stop=stop) == expected[: expected.index(end)]


def test_samples_follow_the_softmax_of_the_likeliest(decoder):
    (session, logits), settings = decoder, {"max_new_tokens": 1, "temperature": 30, "top_k": 4}
    drawn = [next(benday.generate(session, PROMPT, seed=i, **settings)) for i in range(2000)]
    scores = logits(PROMPT)
    weights = np.exp(scores / 30) * (scores >= np.sort(scores)[-4])
    shares = np.bincount(drawn, minlength=VOCABULARY) / len(drawn)
    np.testing.assert_allclose(shares, weights / weights.sum(), 0, 0.04)


def test_a_training_session_without_a_cache_goes_on_as_it_was_taught():
    model = benday.Model()
    table = model.weight("table", np.zeros((7, 7)))
    model.set_outputs({"logits": table[model.input("input_ids", "i8", ["n", "length"])]})
    loss = benday.CrossEntropy("logits", "input_ids", shift=1)
    trainer = benday.TrainingSession(model, loss, benday.SGD(1.0))
    trainer.fit({"input_ids": [[1, 4, 2], [2, 6, 3, 1], [3, 1]]}, epochs=3, progress=False)
    assert list(benday.generate(trainer, [4], max_new_tokens=6)) == [2, 6, 3, 1, 4, 2]
    assert not trainer.weights["table"][0].any(), "the padding was trained on"

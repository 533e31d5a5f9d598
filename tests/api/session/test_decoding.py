"""Decoders with a key-value cache."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import oracle
import pytest
from layers import assert_close, unit
from sized import agree_on_all, parsed

import benday
from benday.api.compile import compilation
from benday.dialects import tile

GROUPS, HEADS, WIDTH = 2, 6, 20
PORTS = f"""(float[b, s, {HEADS * WIDTH}] x, float[b, {GROUPS}, p, {WIDTH}] past_k,
    float[b, {GROUPS}, p, {WIDTH}] past_v{{}}) => (float y, float k, float v)"""
LAYER = """
    flat_q = MatMul(x, wq)  q4 = Reshape(flat_q, heads)  q = Transpose<perm = [0, 2, 1, 3]>(q4)
    flat_k = MatMul(x, wk)  k4 = Reshape(flat_k, heads)  new_k = Transpose<perm = [0, 2, 1, 3]>(k4)
    flat_v = MatMul(x, wv)  v4 = Reshape(flat_v, heads)  new_v = Transpose<perm = [0, 2, 1, 3]>(v4)
    {k} = {join_k}
    {v} = {join_v}
    k5 = Unsqueeze({k}, two)  all_k5 = Expand(k5, sharing)
    v5 = Unsqueeze({v}, two)  all_v5 = Expand(v5, sharing)
    batch = Shape<end = 1>(x)  length = Shape<start = 1, end = 2>(x)  rest = Shape<start = 2>({k})
    merged = Concat<axis = 0>(batch, count, rest)
    all_k = Reshape(all_k5, merged)  all_v = Reshape(all_v5, merged)
    keys = Transpose<perm = [0, 1, 3, 2]>(all_k)  scores = MatMul(q, keys)
    total = Shape<start = 2, end = 3>({k})  square = Concat<axis = 0>(length, total)
    hidden = Expand(lowest, square)  before = Sub(total, length)  first = Add(before, one)
    diagonal = Squeeze(first)  mask = Trilu(hidden, diagonal)  masked = Add(scores, mask)
    weights = Softmax(masked)  {y} = MatMul(weights, all_v)
"""
WEIGHTS = {
    "wq": unit(HEADS * WIDTH, HEADS * WIDTH, seed=1) / 8,
    "wk": unit(HEADS * WIDTH, GROUPS * WIDTH, seed=2) / 8,
    "wv": unit(HEADS * WIDTH, GROUPS * WIDTH, seed=3) / 8,
    "heads": [0, 0, -1, WIDTH],
    "sharing": [1, 1, HEADS // GROUPS, 1, 1],
    "count": [HEADS],
    "one": [1],
    "two": [2],
    "lowest": np.finfo("f").min,
}


def layer(suffix="", *, has_past=True):
    join = "Concat<axis = 2>(past_{0}, new_{0})" if has_past else "Identity(new_{0})"
    names = {name: name + suffix for name in "ykv"}
    return LAYER.format(**names, join_k=join.format("k"), join_v=join.format("v"))


def undeclared(model):
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")
    return model


DECODER = undeclared(parsed(f"{PORTS.format('')} {{ {layer()} }}", **WEIGHTS))


def feed_of(x, cache):
    return {"x": x, "past_k": cache[0], "past_v": cache[1]}


def cache_of(batch, length):
    return [unit(batch, GROUPS, length, WIDTH, seed=seed) for seed in (4, 5)]


def tokens(batch, length, seed=0):
    return unit(batch, length, HEADS * WIDTH, seed=seed)


def step(session, cache, length=1, seed=0):
    """The next cache, having checked it and the result."""
    feed = feed_of(tokens(len(cache[0]), length, seed), cache)
    expected = oracle.onnx_runtime(DECODER, {name: x.copy() for name, x in feed.items()})
    found = session.run(None, feed)
    for x, y in zip(found, expected, strict=True):
        assert_close(x.copy(), y)
    return found[1:]


@pytest.fixture(scope="module")
def session():
    return benday.InferenceSession(DECODER)


def warmed_up(session):
    """A cache that is large, and has been fed back as in a loop."""
    cache = cache_of(2, 501)
    for _ in range(3):
        cache = step(session, cache)
    return cache


def test_one_program_takes_prompts_and_tokens(compilations):
    session = benday.InferenceSession(DECODER)
    for batch, prompt in (1, 9), (3, 41), (1, 1):
        cache = step(session, cache_of(batch, 0), prompt)
        for length in 1, 1, 3, 4, 5, 1:
            cache = step(session, cache, length)
    assert len(compilations) == 1


def test_shared_heads_are_not_copied(monkeypatch):
    kernels = []
    look = lambda _, module: kernels.extend(x for x in module.walk() if type(x) is tile.AttentionOp)
    monkeypatch.setattr(compilation, "observers", [look])
    step(benday.InferenceSession(DECODER, options=benday.Options(cache=False)), cache_of(1, 7))
    _, keys, values, *_ = kernels[-1].layouts
    assert keys.shape[1:3] == (GROUPS, HEADS // GROUPS)
    assert keys.strides[2] == values.strides[2] == 0


def test_a_cache_that_is_fed_back_stays_where_it_is(session):
    cache, moves = warmed_up(session), 0
    for _ in range(12):
        old, cache = cache[0].ctypes.data, step(session, cache, 100)
        moves += old != cache[0].ctypes.data
    assert moves == 1  # when its room ran out


def test_two_continuations_of_one_cache(session):
    cache = warmed_up(session)
    before, first = cache[0].copy(), step(session, cache, seed=1)
    kept, second = first[0].copy(), step(session, cache, seed=2)
    step(session, first), step(session, second)
    np.testing.assert_array_equal(cache[0], before)
    np.testing.assert_array_equal(first[0], kept)


def test_threads_continue_one_cache():
    session = benday.InferenceSession(DECODER, options=benday.Options(concurrency=2))
    cache = warmed_up(session)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda seed: step(session, cache, seed=seed), range(8)))
    assert len({x[0][:, :, -1].tobytes() for x in results}) == 8


def test_arrays_that_share_memory_are_read_only_until_one_is_dropped(session):
    old = warmed_up(session)
    new = step(session, old)
    assert np.shares_memory(old[0], new[0])
    for array in old[0], new[1], new[0][0]:
        with pytest.raises(ValueError, match="read-only"):
            array[...] = 0
    del old, array
    gc.collect()
    new[0][:, :, ::2] *= 2
    step(session, new)


def test_a_cache_with_another_view_is_copied(session):
    old = warmed_up(session)
    view, new = old[0][0], step(session, old)
    assert not np.shares_memory(view, new[0])
    assert new[0].flags.writeable and old[0].flags.writeable


def test_a_caller_that_keeps_every_cache_gets_ordinary_arrays(session):
    history = [cache_of(2, 501)]
    for _ in range(5):
        history.append(step(session, history[-1]))
    assert all(x.flags.writeable for cache in history for x in cache)
    assert history[-1][0].flags.c_contiguous


@pytest.mark.parametrize(
    "change",
    [
        lambda cache: [x[:, :, :-3] for x in cache],
        lambda cache: [x[[1, 0]] for x in cache],
        lambda cache: cache[::-1],
        lambda cache: [cache[0], cache[1] * 2],
    ],
    ids=["cut back", "reordered", "swapped", "one replaced"],
)
def test_a_cache_that_comes_back_changed(session, change):
    step(session, step(session, change(warmed_up(session))))


def test_a_merged_decoder_has_a_program_for_each_branch(compilations):
    branch = "{0}_branch = {0} () => (float y{0}, float k{0}, float v{0}) {{ {1} }}"
    then, otherwise = layer("then"), layer("else", has_past=False)
    text = f"y, k, v = If <{branch.format('then', then)}, {branch.format('else', otherwise)}> (use)"
    model = undeclared(parsed(f"{PORTS.format(', bool[1] use')} {{ {text} }}", **WEIGHTS))
    for attribute in model.graph.node[0].attribute:
        for output in attribute.g.output:
            output.type.tensor_type.ClearField("shape")
    session = benday.InferenceSession(model)
    for batch, prompt in (1, 9), (2, 23):
        cache = cache_of(batch, 0)
        for length in prompt, 1, 1, 2:
            feed = feed_of(tokens(batch, length), cache) | {"use": np.array([cache[0].size > 0])}
            y, *cache = session.run(None, feed)
            for found, expected in zip([y, *cache], oracle.onnx_runtime(model, feed), strict=True):
                assert_close(found, expected)
    assert len(compilations) == 2


def test_a_profile_of_a_step_has_the_numbers_of_its_sizes():
    feed = feed_of(unit(1, 1, HEADS * WIDTH), cache_of(1, 23))
    profile = benday.InferenceSession(DECODER).profile(feed, runs=1)
    assert {type(n) for row in profile.rows for n in (row.flops, row.bytes)} == {int}


def appending(axis):
    text = (
        f"(float[n, m] p, float[?, ?] x) => (float[?, ?] y) {{ y = Concat<axis = {axis}>(p, x) }}"
    )
    return benday.InferenceSession(parsed(text))


def grown():
    """A square cache with spare room along axis 0."""
    session, y = appending(0), unit(400, 403)
    for seed in range(3):
        (y,) = session.run(None, {"p": y, "x": unit(1, 403, seed=seed)})
    return session, y


def test_a_decoder_compiles_ahead_of_time():
    (session := appending(0)).compile({"p": (5, 3), "x": (1, 3)})
    assert session.run(None, {"p": unit(7, 3), "x": unit(2, 3)})[0].shape == (9, 3)


def test_a_cache_may_go_on_to_grow_along_another_axis():
    (_, y), x = grown(), unit(403, 1)
    expected = np.hstack([y, x])
    np.testing.assert_array_equal(appending(1).run(None, {"p": y, "x": x})[0], expected)


def test_a_cache_that_was_made_read_only_stays_so():
    session, y = grown()
    y.flags.writeable = False
    session.run(None, {"p": y, "x": unit(1, 403)})
    assert not y.flags.writeable


def test_a_measured_size_does_not_take_the_name_of_a_cache_s():
    text = """(float[n, 3] p, float[1, 3] x, float[m, 5] q, float[1, 5] z, bool[3] mask)
        => (float[?, 3] y, float[?, 5] w, float[?] kept) {
        y = Concat<axis = 0>(p, x)  w = Concat<axis = 0>(q, z)  kept = Compress(x, mask)
    }"""
    feed = {"p": unit(7, 3), "x": unit(1, 3), "q": unit(4, 5), "z": unit(1, 5)}
    agree_on_all(parsed(text), [feed | {"mask": np.array([True, False, True])}])


def test_a_cache_grows_in_place_in_a_program_that_also_measures():
    text = """(float[n, 403] p, float[1, 403] x) => (float[?, 403] y, int64[2, ?] found) {
        y = Concat<axis = 0>(p, x)  found = NonZero(x)
    }"""
    session, y = benday.InferenceSession(parsed(text)), unit(400, 403)
    for _ in range(4):
        y, _ = session.run(None, {"p": (past := y), "x": unit(1, 403)})
    assert np.shares_memory(y, past)

"""Exported models, called from C, against ONNX Runtime."""

import ctypes
import subprocess
import zlib
from pathlib import Path

import numpy as np
import onnx
import pytest
from command_line import benday_command
from from_c import STRICT, Failed, Linked, require
from one_node import assert_same, sample
from onnx.helper import make_node
from oracle import make_model, onnx_runtime
from trainers import Layers, mlp

import benday
from benday.codegen.export.checksum import Checksum
from benday.codegen.generate import standalone
from benday.codegen.targets import host_target
from benday.runtime.loader import Library

pytestmark = pytest.mark.usefixtures("folder")


def encoder(seed=0):
    """Tokens, a table of 70 positions, and attention under a mask."""
    net = Layers(seed)
    length = net.op("Shape", "ids", start=1)
    positions = net.op("Slice", net.weight(70, 24), net.constant([0]), length)
    x = net.op(
        "Add", net.op("Gather", net.weight(97, 24, scale=1), "ids", output="words"), positions
    )
    q, k, v = (net.dense(x, 24, 24, name) for name in "qkv")
    scores = net.op("MatMul", q, net.op("Transpose", k, perm=[0, 2, 1]))
    masked = net.op("Add", scores, net.op("Unsqueeze", "mask", net.constant([1])))
    net.dense(net.op("MatMul", net.op("Softmax", masked), v), 24, 131, "last", output="y")
    net.op("ArgMax", "y", axis=2, keepdims=0, output="best")
    inputs = {"ids": ("i8", ["rows", "length"]), "mask": ("f4", ["rows", "length"])}
    return make_model(net.nodes, inputs, ["y", "best"], net.weights)


def tokens(*shape):
    return {"ids": sample(*shape, dtype="int64", low=0, high=96), "mask": sample(*shape)}


@pytest.fixture(scope="module")
def linked(tmp_path_factory):
    session = benday.InferenceSession(encoder(), options=benday.Options(threads=4))
    return Linked(session, tmp_path_factory.mktemp("encoder"))


def assert_right(exported, model, *shape):
    found = exported.run(shape, (feed := tokens(*shape)).values(), ["f4", "i8"])
    for y, expected in zip(found, onnx_runtime(model, feed), strict=True):
        assert_same(y, expected)


@pytest.mark.parametrize("threads", [1, 3, 4, 99])
def test_one_object_serves_every_size(linked, threads):
    with linked.started(threads) as exported:
        for shape in (1, 1), (3, 37), (29, 70), (1, 5):
            assert_right(exported, encoder(), *shape)
        assert exported.run([0, 5], tokens(0, 5).values(), ["f4", "i8"])[0].shape == (0, 5, 131)


def test_a_bad_call_is_an_error_and_the_next_one_works(linked):
    feed, shapes = tokens(2, 3), [(2, 3, 131), (2, 3)]
    calls = {
        "negative": ([-1, 3], feed),
        "too large": ([2**62, 3], feed),
        "not enough memory": ([2**31, 3], feed),
        "needs length <= 70": ([2, 71], feed),
        "Gather.*ind": ([2, 3], feed | {"ids": feed["ids"] + 97}),
        "argument is null": ([2, 3], feed | {"mask": np.zeros(0)}),
        "null or": ([], feed),
    }
    with linked.started() as exported:
        for message, (dims, arrays) in calls.items():
            with pytest.raises(Failed, match=message):
                exported.run(dims, arrays.values(), ["f4", "i8"], shapes)
        with pytest.raises(Failed, match="out of range"):
            exported.output_shape([2, 3], 2)
        assert_right(exported, encoder(), 2, 3)


def test_a_bad_file_is_named(linked):
    whole = linked.weights.read_bytes()
    (other := encoder()).graph.node[0].attribute[0].i = -1
    benday.InferenceSession(other).export("other")
    files = [
        ("CUT_SHORT", b""),
        ("CUT_SHORT", whole[:99]),
        ("CUT_SHORT", whole[:-1]),
        ("DAMAGED", whole + b"\0"),
        ("DAMAGED", whole[:-9999] + bytes([whole[-9999] ^ 4]) + whole[-9998:]),
        ("FOREIGN", Path("model.onnx").read_bytes()),
        ("FOREIGN", Path("other.weights").read_bytes()),
    ]
    for number, (_, content) in enumerate(files):
        Path(str(number)).write_bytes(content)
    paths = [(x, str(i)) for i, (x, _) in enumerate(files)] + [("UNREADABLE", x) for x in "x."]
    with linked.started(None) as exported:
        for cause, path in paths:
            with pytest.raises(Failed) as failure:
                exported.create(path)
            assert failure.value.code == linked.code(cause), path
        with pytest.raises(Failed, match="null"):
            exported.run([1, 1], tokens(1, 1).values(), ["f4", "i8"])


def test_new_weights_need_no_new_code(linked):
    benday.InferenceSession(encoder(seed=1)).export("other", target="neon")
    with linked.started(None) as exported:
        assert_right(exported.create("other.weights"), encoder(seed=1), 2, 9)


@pytest.mark.parametrize(("limit", "message"), [("-s 99999999", "threads"), ("-s 999", "memory")])
def test_running_out_is_an_error(linked, limit, message):
    """A thread's stack takes as much address space as the limit on stacks."""
    launcher = ["sh", "-c", f'ulimit {limit}; ulimit -v 100000; exec "$0"']
    with linked.started(None, launcher) as exported:
        with pytest.raises(Failed, match=message):
            exported.create(linked.weights, 3)
            exported.run([10**7, 70], tokens(1, 1).values(), ["f4", "i8"], [(1,), (1,)])
        with pytest.raises(Failed, match="memory"):
            exported.create(linked.weights, 1)
            exported.run([10**4, 70], tokens(1, 1).values(), ["f4", "i8"], [(1,), (1,)])
        assert_right(exported, encoder(), 2, 9)


@pytest.mark.skipif(not host_target().is_x86, reason="the C compiler is for Arm")
@pytest.mark.parametrize(
    ("target", "emulator", "processor"),
    [
        ("avx2", "x86_64", "Nehalem"),
        ("avx512", "x86_64", "max"),
        ("neon_dot", "aarch64", "cortex-a53"),
    ],
)
def test_an_older_processor_is_an_error(target, emulator, processor):
    require(f"qemu-{emulator}")
    linked = Linked(benday.InferenceSession(mlp()), "out", target)
    with linked.started(None, [f"qemu-{emulator}", "-cpu", processor]) as exported:
        assert exported.output_shape([3], 0) == (3, 5)
        with pytest.raises(Failed, match="lacks instructions"):
            exported.create(linked.weights)


def test_sizes_that_need_another_program_have_one():
    bounds = {"start": [0], "end": [100]}
    nodes = [make_node("Slice", ["x", *bounds], ["cut"]), make_node("Softmax", ["cut"], ["y"])]
    model = make_model(nodes, {"x": ("f4", [None])}, ["y"], bounds)
    with Linked(benday.InferenceSession(model), "out").started() as exported:
        for x in map(sample, (1, 100, 101, 333)):
            assert_same(exported.run(x.shape, [x])[0], onnx_runtime(model, {"x": x})[0])


def test_a_cache_grows():
    inputs = {"past": ("f4", [2, 3, "past", 8]), "new": ("f4", [2, 3, "length", 8])}
    model = make_model([make_node("Concat", [*inputs], ["present"], axis=2)], inputs, ["present"])
    with Linked(benday.InferenceSession(model), "out").started() as exported:
        for dims in (0, 5), (7, 1):
            arrays = [sample(2, 3, n, 8) for n in dims]
            assert_same(exported.run(dims, arrays)[0], np.concatenate(arrays, 2))


def test_names_stay_text_in_the_header():
    names = [
        "*/ int x; /*",
        "a\\",
        "??/",
        "line\n#error",
        "größe\u202e",
        "a.b",
        "a_b",
        "1",
        "{NAME}",
    ]
    model = make_model(
        [make_node("Sum", names, ['"y"%s*/'])], {x: ("f4", ["*/ n??/"]) for x in names}, ['"y"%s*/']
    )
    linked = Linked(benday.InferenceSession(model), "out")
    assert "größe" in linked.header and "{NAME}" in linked.header
    require("c++")
    subprocess.run(["c++", *STRICT, "-std=c++11", "-fsyntax-only", "out/model.h"], check=True)
    with linked.started() as exported:
        assert_same(exported.run([3], [sample(3)] * 9)[0], 9 * sample(3))


TWO_MODELS = r"""
#include <pthread.h>
#include <string.h>
#include "benday.h"
#include "other.h"
enum { ROWS = 999 };
static float x[ROWS][7], expected[ROWS][5];
static const int64_t dims[] = {ROWS};
static const void *inputs[] = {x};
static void *serve(void *model) {
    float y[ROWS][5];
    void *outputs[] = {y};
    for (int i = 0; i < 200; i++)
        if (benday_run(model, dims, inputs, outputs) || memcmp(y, expected, sizeof y)) return x;
    return 0;
}
int main(void) {
    other_model *other;
    benday_model *models[3];
    pthread_t threads[3];
    void *outputs[] = {expected}, *failure = 0;
    for (int i = 0; i < ROWS * 7; i++) x[i / 7][i % 7] = i % 13 * 0.1f;
    if (other_create("other.weights", 2, &other)) return 1;
    if (other_run(other, dims, inputs, outputs)) return 1;
    for (int i = 0; i < 2; i++) if (benday_create("benday.weights", 2, &models[i])) return 2;
    models[2] = models[1];
    for (int i = 0; i < 3; i++) pthread_create(&threads[i], 0, serve, models[i]);
    for (int i = 0; i < 3 && !failure; i++) pthread_join(threads[i], &failure);
    return failure || !expected[ROWS - 1][4];
}
"""


def test_two_models_and_two_handles_in_one_program():
    require("cc", "nm")
    for name, flags in ("benday", ""), ("other", "--shared"):
        assert benday_command(f"export model.onnx -o {name} {flags}").status == 0
    offered = subprocess.check_output(["nm", "-gj", "--defined-only", "benday.o"], text=True)
    endings = "create", "destroy", "error", "output_shape", "run"
    assert offered.split() == [f"benday_{ending}" for ending in endings]
    Path("main.c").write_text(TWO_MODELS)
    for other in ["other.o"], ["-L.", "-lother", "-Wl,-rpath,$ORIGIN"]:
        subprocess.run(["cc", "main.c", "benday.o", *other, "-lm", "-pthread"], check=True)
        subprocess.run("./a.out", env={}, check=True)


def test_shapes_fix_dimensions_and_fetch_chooses_outputs():
    linked = Linked(
        benday.InferenceSession(encoder()), "out", shapes={"ids": (2, None)}, outputs=["words"]
    )
    assert '"mask": float [2, length]' in linked.header
    with linked.started() as exported:
        assert exported.output_shape([9], 0) == (2, 9, 24)


def one_node(kind, *inputs, **weights):
    node = make_node(kind, ["x", *weights], ["y"], name="the node")
    return make_model([node], {"x": ("f4", *inputs)}, ["y"], weights)


@pytest.mark.parametrize(
    ("model", "flags", "message"),
    [
        (one_node("NonZero", ["n"]), "", 'node "the node" (NonZero): a size depends on data'),
        (one_node("Relu", None), "", "give its shape"),
        (one_node("Reshape", ["n"], shape=[3, 7]), "", "that is for n = 2, and --example"),
        (mlp(), "--shape x=?x8", "axis 1 must have the size 7"),
        (mlp(), "--example m=3", 'no open dimension "m"'),
        (mlp(), "-o out/timer", "no library's prefix"),
        (mlp(), "--loss mse --shape labels=6x5", "fix them in the shape of an input"),
        (mlp(), "--lr 0.1", "need --loss"),
        (mlp(), "-o out/my-model", "must be letters, digits and _"),
        (mlp(), "-o model.onnx/x", "cannot make model.onnx"),
        (mlp(), "--shared", 'needs a C compiler to link it, and there is no "cc"'),
    ],
)
def test_a_refusal_names_its_cause_and_writes_nothing(model, flags, message, monkeypatch):
    onnx.save(model, "model.onnx")
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CC", raising=False)
    status, _, err = benday_command(f"export model.onnx -o out/model {flags}")
    assert status == 1 and message in err and not Path("out").exists()


def test_an_example_leaves_a_dimension_open():
    model = one_node("Reshape", ["n"], shape=[-1, 11])
    with Linked(benday.InferenceSession(model), "out", examples={"n": 22}).started() as exported:
        assert exported.output_shape([77], 0) == (7, 11)


def test_the_header_has_each_shape_of_an_output():
    linked = Linked(benday.InferenceSession(one_node("Squeeze", ["n", 3])), "out")
    assert '"y": float [n, 3] or [3]' in linked.header and "MAX_RANK = 2" in linked.header


def test_a_weight_that_is_also_compiled_in_must_be_the_same():
    def session(scales):
        nodes = [make_node("Resize", ["x", "", "s"], ["a"]), make_node("Mul", ["z", "s"], ["b"])]
        inputs = {"x": sample(2, 3), "z": sample(2)}
        return benday.InferenceSession(make_model(nodes, inputs, "ab", {"s": np.float32(scales)}))

    session([1, 3]).export("other")
    with (
        Linked(session([1, 2]), "out").started() as exported,
        pytest.raises(Failed, match="not made"),
    ):
        exported.create("other.weights")


def test_an_op_that_needs_each_size_is_refused():
    @benday.register_op("Unrolled", domain="test.export")
    def unrolled(x):
        return x * int(x.shape[0])

    (model := one_node("Unrolled", ["n"])).graph.node[0].domain = "test.export"
    model.opset_import.add(domain="test.export", version=1)
    with pytest.raises(benday.UnsupportedError, match=r'"the node".*for each size of "n"'):
        benday.InferenceSession(model).export("out")


def test_the_checksum_is_zlib_s():
    _, objects = standalone(Checksum(), host_target())
    library = Library(objects, [Checksum().symbol])
    kind = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_char_p, ctypes.c_int64)
    random, checksum = np.random.default_rng(0), kind(library[Checksum().symbol])
    for size in *range(9), *range(2395, 2475), 18_783, 18_784, 18_817, 100_003:
        data = random.bytes(size)
        assert checksum(size * 7919, data, size) == zlib.crc32(data, size * 7919), size

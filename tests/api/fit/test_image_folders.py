"""A folder of images for each class."""

import numpy as np
import onnx
import pytest
from command_line import benday_command
from PIL import Image
from trainers import Layers

import benday

pytestmark = pytest.mark.usefixtures("folder")
COLOURS = {"blue": (20, 40, 230), "green": (30, 220, 50), "red": (240, 10, 30)}


def mirror(dtype, shape):
    """Returns its input."""
    model = benday.Model()
    model.set_outputs({"y": model.input("x", dtype, shape).astype("f4") * model.weight("w", 1.0)})
    return benday.TrainingSession(model, "mse")


def test_pixels_are_turned_cropped_and_normalised(folder):
    (folder / "images" / "a").mkdir(parents=True)
    pixels = np.random.default_rng(0).integers(0, 256, (5, 9, 3), "u1")
    Image.fromarray(pixels).save("images/a/0.PNG")
    exif = Image.Exif()
    exif[0x0112] = 3
    Image.fromarray(pixels[::-1, ::-1]).save("images/a/1.png", exif=exif)
    Image.fromarray(np.zeros((5, 5, 4), "u1")).save("images/a/2.png")
    Image.fromarray(np.full((5, 5), 257 * 100, "u2")).save("images/a/3.png")
    (folder / "images" / "a" / "._0.png").write_text("attributes")
    expected = np.stack([pixels[:, 2:7]] * 2 + [np.full((5, 5, 3), x) for x in (255, 100)])
    np.testing.assert_array_equal(mirror("u1", ["n", 5, 5, 3]).predict("images"), expected)
    session = mirror("f4", ["n", 3, "height", "width"])
    session.images = benday.ImageFormat(5, mean=[0.5], std=[0.1, 0.2, 0.4])
    scaled = ((expected / 255 - 0.5) / [0.1, 0.2, 0.4]).transpose(0, 3, 1, 2)
    np.testing.assert_allclose(session.predict("images"), scaled, atol=1e-6)


@pytest.mark.parametrize("head", ["Gemm", "Conv"])
def test_the_command_line_gives_a_classifier_a_new_head(folder, head):
    net = Layers()
    x = net.op("Relu", net.op("Conv", "x", net.weight(11, 3, 3, 3, scale=0.2)))
    if head == "Conv":
        x = net.op("Conv", x, net.weight(50, 11, 1, 1))
    x = net.op("Flatten", net.op("GlobalAveragePool", x))
    if head == "Gemm":
        x = net.op("Gemm", x, net.weight(50, 11), net.weight(50), transB=1)
    net.op("Softmax", x, output="scores")
    onnx.save(net.model([1, 3, 9, 9], ["scores"]), "model.onnx")
    for name, colour in COLOURS.items():
        (folder / "images" / name).mkdir(parents=True)
        for number in range(7):
            Image.new("RGB", (12 + number, 15), colour).save(f"images/{name}/{number}.jpg")

    command = "train model.onnx --data images --epochs 15 --lr 0.05 -o out.onnx"
    status, _, err = benday_command(command)
    assert status == 1 and "3 classes" in err and "--new-head" in err
    status, _, err = benday_command(f"{command} --new-head")
    assert status == 0 and err.startswith("training 36 of 333 parameters: new_head.weight")
    assert "accuracy 1\n" in benday_command("evaluate out.onnx --data images").out

    (folder / "images" / "red" / "9.jpg").write_text("<html>")
    status, _, err = benday_command("evaluate out.onnx --data images")
    assert status == 1 and "cannot read the image images/red/9.jpg" in err

"""CSV files as people save them, DataFrames, and the commands that read them."""

import csv
import json

import numpy as np
import onnx
import pandas as pd
import pytest
from command_line import benday_command
from trainers import batch, mlp

import benday

pytestmark = pytest.mark.usefixtures("folder")
NAMES = ["=1+2", "ant", "bee;@x", "Cat", "dög"]
X, Y = batch(0, 41)["x"].astype("f8").round(3), batch(0, 41)["labels"]
HEADER = [*"abcdefx", "labels"]
ROWS = [[*map(str, x), NAMES[y]] for x, y in zip(X, Y, strict=True)]


def write(rows, path="data.csv", encoding="utf-8", **dialect):
    with open(path, "w", newline="", encoding=encoding) as file:
        csv.writer(file, **dialect).writerows(rows)
    return path


def session():
    return benday.TrainingSession(mlp(), "cross-entropy", benday.SGD(0.1))


def commas(rows):
    return [[cell.replace(".", ",") for cell in row] for row in rows]


SAVED = {
    "plain": lambda: write([HEADER, *ROWS], lineterminator="\n"),
    "tabs": lambda: write([HEADER, *ROWS], "data.TSV", delimiter="\t"),
    "decimal commas": lambda: write([HEADER, *commas(ROWS)], delimiter=";"),
    "byte-order mark": lambda: write([HEADER, *ROWS], encoding="utf-8-sig", quoting=csv.QUOTE_ALL),
    "letter case": lambda: write([[f" {x.upper()}" for x in HEADER], *ROWS]),
    "empty rows": lambda: write([[], HEADER, [""] * 8, *ROWS[:9], [], *ROWS[9:], [" "]]),
    "title": lambda: write([["Survey", "2024"], ["Insects", *[""] * 7], [], HEADER, *ROWS]),
    "a title as wide as the table": lambda: write([list("stuvwxyz"), HEADER, *ROWS]),
    "empty columns": lambda: write(
        [["Insects"], ["", "", "note", *HEADER], *(["", "", "", *row] for row in ROWS)]
    ),
    "numbered headings": lambda: write([[*range(7), "labels"], *ROWS]),
    "index": lambda: write([["", *HEADER], *([i, *row] for i, row in enumerate(ROWS))]),
    "notes": lambda: write([["note", *HEADER], *(["as, usual\n", *row] for row in ROWS)]),
    "a DataFrame": lambda: pd.DataFrame(X, columns=HEADER[:7]).assign(
        labels=pd.Categorical([NAMES[y] for y in Y]), when=pd.Timestamp(0), note=[None, *"z" * 40]
    ),
    "a DataFrame and a Series": lambda: (pd.DataFrame(X), pd.Series([NAMES[y] for y in Y])),
}


@pytest.mark.parametrize("form", SAVED)
def test_each_gives_the_result_of_the_arrays(form):
    trainer = session()
    assert trainer.fit(SAVED[form](), epochs=2) == session().fit((X, Y), epochs=2)
    assert trainer.classes == NAMES


def changed(row, column, cell):
    rows = [list(x) for x in ROWS]
    rows[row][column : column + 1] = [cell]
    return [HEADER, *rows]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (changed(3, 1, ""), 'data.csv, line 5, column "b" is empty'),
        (changed(3, 7, ""), 'line 5, column "labels" is empty'),
        (changed(0, 2, "n/a"), 'line 2, column "c" has "n/a", which is not'),
        (changed(4, 2, "1,234"), 'line 6, column "c" has "1,234".*one decimal mark'),
        (changed(4, 8, "7"), "line 6 has 9 cells, and the header on line 1 has 8"),
        (changed(4, 7, "ANT"), 'both "ANT" and "ant"'),
        (changed(4, 7, "elk"), "there are 6 classes.*--new-head"),
        (changed(4, 7, "a\0"), "has a zero byte"),
        (ROWS, "data.csv has no header"),
        (changed(0, 0, "0")[1:], "data.csv has no header"),
        ([["first", *row] for row in ROWS], "data.csv has no header"),
        ([HEADER[:7], *ROWS], "line 2 has 8 cells, and the header on line 1 has 7"),
        ([HEADER], "needs a header and at least one row"),
        ([["a", "A", *HEADER[2:]], *ROWS], 'names two columns "a"'),
        ([[*HEADER[:7], "kind"], *ROWS], 'has no column "labels"'),
        ([["id", *HEADER], *([1, *x] for x in ROWS)], "has 8 columns of numbers.*--features"),
    ],
)
def test_a_fault_is_named(rows, message):
    with pytest.raises(benday.InputError, match=message):
        session().fit(write(rows))


def test_another_encoding_is_named():
    with pytest.raises(benday.InputError, match="not in UTF-8"):
        session().fit(write([HEADER, *ROWS], encoding="utf-16"))


def test_a_saved_model_remembers_its_columns_and_classes():
    """The held-out file has them in another order and case, and lacks a class."""
    (trainer := session()).fit(write([HEADER, *ROWS]))
    trainer.save("trained.onnx", metadata={"author": "us"})
    noted = {x.key: x.value for x in onnx.load("trained.onnx").metadata_props}
    assert (noted["author"], json.loads(noted["id2label"])["3"]) == ("us", "Cat")
    kept = Y != 1
    rows = [HEADER[::-1], *([x.upper() for x in row[::-1]] for row in np.array(ROWS)[kept])]
    write([["kind", *rows[0][1:]], *rows[1:]], "held.csv")
    status, out, _ = benday_command("evaluate trained.onnx --data held.csv")
    found = {name: float(x) for name, x in map(str.split, out.splitlines())}
    assert status == 0 and found == pytest.approx(trainer.evaluate((X[kept], Y[kept])), 1e-5)
    with pytest.raises(benday.InputError, match='line 3, column "labels" has "elk", which is none'):
        trainer.evaluate(write(changed(1, 7, "elk")))
    composed = trainer.evaluate(write(changed(1, 7, "dög")))
    assert trainer.evaluate(write(changed(1, 7, "do\u0308g"))) == composed


def test_a_checkpoint_remembers_them_too():
    (trainer := session()).fit(write([HEADER, *ROWS]), checkpoint="run")
    with pytest.raises(benday.InputError, match="the classes have no names yet"):
        (fresh := session()).evaluate("data.csv")
    fresh.load_checkpoint("run")
    assert fresh.evaluate("data.csv") == trainer.evaluate("data.csv")
    (other := session()).classes = NAMES[::-1]
    with pytest.raises(benday.ModelError, match="of a run with id2label"):
        other.fit("data.csv", checkpoint="run", resume=True, epochs=2)


@pytest.mark.parametrize("separator", ",;")
def test_class_names_stay_text_in_the_history(separator):
    write([HEADER, *ROWS])
    status, _, err = benday_command(
        "train model.onnx --data data.csv --loss cross-entropy --validation 0.5 "
        "--metric f1_per_class --history history.csv -o out.onnx"
    )
    assert status == 0, err
    with open("history.csv") as file:
        cells = next(csv.reader(file, delimiter=separator))
    assert any("f1[=1+2]" in cell for cell in cells)
    assert not any(cell.startswith(tuple("=+-@")) for cell in cells)


def test_a_regression_with_a_new_head():
    prices = X @ np.arange(7) / 7
    write(
        [
            ["id", *HEADER[:7], "Price"],
            *([i, *x, y] for i, (x, y) in enumerate(zip(X, prices, strict=True))),
        ]
    )
    status, out, err = benday_command(
        "train model.onnx --data data.csv --loss mse --labels price --features a,b,c,d,e,f,x "
        "--new-head --trainable '*' --lr 0.03 --epochs 60 --validation 0.2 --keep-best mae "
        "--no-progress -o out.onnx"
    )
    assert status == 0 and 'ignoring "id"' in err
    (found,) = benday.InferenceSession("out.onnx").run(None, {"x": X})
    assert found.shape == (41, 1) and abs(found[:, 0] - prices).mean() < abs(prices).mean() / 2
    assert "validation mae" in out


def test_a_failed_fit_leaves_no_columns_or_classes_behind():
    with pytest.raises(benday.InputError, match="epochs"):
        (trainer := session()).fit(write([HEADER, *ROWS]), epochs=0)
    assert (trainer.features, trainer.classes) == (None, None)


def test_classes_that_are_called_by_numbers_mean_the_same_in_any_data():
    (trainer := session()).classes = list("12345")
    path = write([HEADER, *([*x, y + 1] for x, y in zip(X, Y, strict=True))])
    expected = session().evaluate((X, Y), batch_size=41)
    for data in path, pd.read_csv(path), (X, Y + 1), [{"x": X, "labels": Y + 1}]:
        assert trainer.evaluate(data, batch_size=41) == expected

"""What a user of each library would write. Run as a script, it is one timed process.

python library_uses.py LIBRARY ENGINE FOLDER, where the folder has the files that `fetch` gets.
"""

import pickle
import sys
from pathlib import Path

SENTENCES = ["A compiler turns a model into code.", "Ben-Day dots", "Is it raining in Lyon today?"]


def magika(folder):
    from magika import Magika

    model, sources = Magika(), sorted(Path(pickle.__file__).parent.glob("[a-c]*.py"))
    texts = [
        b"# Title\n\n- one\n- two\n" * 9,
        b"name,age\nada,36\n" * 9,
        b"<html><p>a</p></html>" * 9,
    ]
    results = map(model.identify_bytes, [*texts, *(path.read_bytes() for path in sources[:9])])
    return [(str(result.output.label), result.score) for result in results]


def printed_page():
    import cv2
    import numpy as np

    page = np.full((300, 900, 3), 255, np.uint8)
    for number, line in enumerate(SENTENCES, 1):
        cv2.putText(page, line, (20, 80 * number), cv2.FONT_HERSHEY_SIMPLEX, 1.2, (0, 0, 0), 2)
    return page


def rapidocr(folder):
    import numpy as np
    from rapidocr_onnxruntime import RapidOCR

    lines, _ = RapidOCR()(printed_page())
    return [(text, np.array(box), float(score)) for box, text, score in lines]


def rapid_layout(folder):
    import numpy as np
    from rapid_layout import RapidLayout

    found = RapidLayout(conf_thresh=0.1)(np.tile(printed_page(), (4, 1, 1)))
    return [np.array(found.boxes), np.array(found.scores), found.class_names]


def fastembed(folder):
    from fastembed import TextEmbedding

    name, path = "sentence-transformers/all-MiniLM-L6-v2", str(folder / "minilm")
    return list(TextEmbedding(name, specific_model_path=path).embed(SENTENCES))


def piper(folder):
    from piper import PiperVoice, SynthesisConfig

    voice = PiperVoice.load(folder / "piper" / "model.onnx")
    without_noise = SynthesisConfig(noise_scale=0.0, noise_w_scale=0.0)
    return [chunk.audio_float_array for chunk in voice.synthesize(SENTENCES[0], without_noise)]


def ddddocr(folder):
    import cv2
    import numpy as np
    from ddddocr import DdddOcr

    model, answers = DdddOcr(show_ad=False), []
    for word in "dots", "tile42", "x7k":
        image = np.full((60, 160, 3), 255, np.uint8)
        cv2.putText(image, word, (8, 45), cv2.FONT_HERSHEY_SIMPLEX, 1.4, (0, 0, 0), 2)
        answers.append(model.classification(cv2.imencode(".png", image)[1].tobytes()))
    return answers


if __name__ == "__main__":
    library, engine, folder = sys.argv[1:]
    if engine == "benday":
        import benday

        benday.patch_onnxruntime()
    answers = globals()[library](Path(folder))
    Path(folder, f"{engine}.pickle").write_bytes(pickle.dumps(answers))

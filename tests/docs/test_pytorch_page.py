"""The page on PyTorch runs, and adapters go to PEFT and come from it."""

import re

import numpy as np
import onnx
import pytest
from oracle import onnx_runtime
from repository import ROOT

import benday

torch, peft = pytest.importorskip("torch"), pytest.importorskip("peft")
transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.usefixtures("folder")
TOKENS = np.random.default_rng(0).integers(1, 97, (3, 11))


def test_the_samples_run_and_benday_goes_on_from_peft():
    page = (ROOT / "docs" / "pytorch.md").read_text()
    exec("\n".join(re.findall(r"(?s)```python\n(.*?)```", page)), names := {})

    targets, ids = ["c_attn", "c_fc"], torch.from_numpy(TOKENS)
    settings = {"fan_in_fan_out": True, "init_lora_weights": False}
    config = peft.LoraConfig(r=3, lora_alpha=6, target_modules=targets, **settings)
    twin = peft.get_peft_model(names["small"], config).eval()
    twin.save_pretrained("theirs")
    lora = benday.LoRA(3, 6, targets)
    trainer = benday.TrainingSession("decoder.onnx", names["loss"], benday.AdamW(0.01), lora=lora)
    trainer.load_adapter("theirs")
    optimizer = torch.optim.AdamW([x for x in twin.parameters() if x.requires_grad], 0.01)
    for _ in range(5):
        optimizer.zero_grad()
        (loss := twin(ids, labels=ids).loss).backward()
        optimizer.step()
        assert trainer.step({"input_ids": TOKENS})["loss"] == pytest.approx(loss.item(), 1e-5)


def test_peft_and_onnx_runtime_give_the_outputs_of_an_adapter_and_its_head():
    sizes = {"hidden_size": 24, "num_attention_heads": 3, "intermediate_size": 37}
    config = transformers.BertConfig(vocab_size=97, num_hidden_layers=2, num_labels=5, **sizes)
    twin, ids = transformers.BertForSequenceClassification(config).eval(), torch.from_numpy(TOKENS)
    ends = {"input_names": ["input_ids"], "output_names": ["logits"]}
    torch.onnx.export(twin, (ids,), "bert.onnx", dynamo=False, **ends)
    trainer = benday.TrainingSession(
        "bert.onnx",
        "cross-entropy",
        benday.AdamW(0.03),
        lora=benday.LoRA(3),
        trainable=["classifier.*"],
    )
    before = trainer.predict(TOKENS)
    trainer.fit((TOKENS, np.array([4, 0, 2])), epochs=5)
    trainer.save_adapter("ours")
    trainer.save("merged.onnx")
    after = trainer.predict(TOKENS)
    assert abs(after - before).max() > 0.1
    theirs = peft.PeftModel.from_pretrained(twin, "ours")(ids).logits.numpy(force=True)
    (merged,) = onnx_runtime(onnx.load("merged.onnx"), {"input_ids": TOKENS})
    np.testing.assert_allclose([theirs, merged], [after, after], atol=2e-5)

"""`TrainingSession`: a model, a loss and an optimizer, compiled into one native step."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from ...frontend.coverage import dependencies
from ...frontend.files import protos
from ...frontend.network import ModelSource
from ...support.arguments import require_count, require_metadata
from ...support.dtypes import infos_of
from ...support.errors import InputError
from ...support.files import FilePath
from ..profile.profile import Profile
from ..profile.profiler import profile
from ..session.options import Options, checked_options
from ..session.session import Session
from ..training.culprits import culprit
from ..training.function_loss import Function
from ..training.lora import LoRA
from ..training.losses import Loss
from ..training.optimizers import AdamW, Optimizer
from ..training.stopping import exiting_on_termination
from ..training.trainer import Trainer
from ..training.weights import Weights
from .adapter_files import load_adapter, save_adapter
from .callbacks import Callbacks
from .checkpoints import Checkpoints
from .datasets import Data, Dataset
from .encoding import Encoding, distinct_names
from .evaluation import evaluate, predict
from .image_folders import ImageFormat
from .loop import Fit
from .metrics import Metric, MetricSet
from .reader import Reader
from .run_files import RunFiles
from .selection import Selection
from .weight_files import load_weights, save_weights


class TrainingSession(Session):
    def __init__(
        self,
        model: ModelSource,
        loss: Loss | str | Function,
        optimizer: Optimizer | None = None,
        *,
        trainable: Sequence[str] | None = None,
        frozen: Sequence[str] | None = None,
        unbatched: Sequence[str] = (),
        lora: LoRA | None = None,
        options: Options | None = None,
    ) -> None:
        """`loss` is a built-in loss, a function, or the name of a scalar in the model. `trainable`
        and `frozen` are glob patterns. Inputs in `unbatched` go whole to every micro-batch."""
        optimizer, options = optimizer or AdamW(), checked_options(options)
        self._trainer = Trainer(model, loss, optimizer, options, trainable, frozen, unbatched, lora)
        self._encoding = encoding = Encoding.of(protos.metadata(self._trainer.runner.network.proto))
        if encoding.classes and Reader(self._trainer, encoding).outputs != len(encoding.classes):
            encoding.classes = None  # They are those of a head that has been replaced.
        self._checkpoints = Checkpoints(self._trainer, encoding)
        super().__init__(self._trainer.runner)

    @property
    def trainable(self) -> list[str]:
        """The names of the weights that are trained. A tied matrix is listed once.

        Assign names or patterns to train those instead, or None for all that is trained by default.
        """
        return list(self._trainer.trainable)

    @trainable.setter
    def trainable(self, patterns: Sequence[str] | bool | None) -> None:
        self._trainer.set_trainable(
            None if patterns is True else () if patterns is False else patterns
        )

    @property
    def classes(self) -> list[str] | None:
        """Their names, in the order of the logits. Unless they are assigned, `fit` learns them."""
        return self._encoding.classes and list(self._encoding.classes)

    @classes.setter
    def classes(self, names: Iterable[str] | None) -> None:
        classes = None if names is None else distinct_names(names, "classes")
        if classes:
            Reader(self._trainer, self._encoding).require_outputs(classes)
        self._encoding.classes = classes

    @property
    def features(self) -> list[str] | None:
        """The columns of a table that make up an input. Unless they are assigned, `fit` picks."""
        return self._encoding.features and list(self._encoding.features)

    @features.setter
    def features(self, names: Iterable[str] | None) -> None:
        self._encoding.features = None if names is None else distinct_names(names, "features")

    @property
    def images(self) -> ImageFormat:
        """How image files become an input."""
        return self._encoding.images or ImageFormat()

    @images.setter
    def images(self, format: ImageFormat) -> None:
        if not isinstance(format, ImageFormat):
            raise InputError(f"images must be a benday.ImageFormat, not {format!r}")
        self._encoding.images = format

    @property
    def weights(self) -> Weights:
        return self._trainer.weights

    @property
    def optimizer(self) -> Optimizer:
        """Assign another to change the hyperparameters. One of the same kind keeps the state."""
        return self._trainer.optimizer

    @optimizer.setter
    def optimizer(self, optimizer: Optimizer) -> None:
        self._trainer.set_optimizer(optimizer)

    def step(self, feed: Mapping[str, Any], *, fetch: Iterable[str] = ()) -> dict[str, np.ndarray]:
        """Make one update from a whole batch. Returns "loss", and the tensors named in `fetch`."""
        with (trainer := self._trainer).ranks.together():
            arrays, names = trainer.convert(feed), self._runner.names(fetch) if fetch else ()
            try:
                return trainer.step(arrays, trainer.batcher.split(arrays), names)
            except InputError as error:
                error.args = (f"{error}{culprit(trainer, error, arrays)}",)
                raise

    def gradients(self, feed: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """The gradient of the loss for each trained weight. Nothing changes."""
        with self._trainer.ranks.together():
            return self._trainer.gradients(self._trainer.convert(feed))

    def run(
        self, output_names: Iterable[str] | None, input_feed: Mapping[str, Any]
    ) -> list[np.ndarray]:
        """Run with the current weights, and Dropout and BatchNormalization in inference mode."""
        return self._runner.run(output_names, self._trainer.convert(input_feed))

    def fit(
        self,
        data: Data,
        *,
        epochs: int | None = None,
        steps: int | None = None,
        batch_size: int | None = None,
        shuffle: bool = True,
        validation: Data | float | None = None,
        metrics: Iterable[Metric] = (),
        keep_best: str | bool = False,
        patience: int | None = None,
        greater_is_better: bool | None = None,
        callbacks: Iterable[Any] = (),
        checkpoint: FilePath | None = None,
        checkpoint_every: int | None = None,
        resume: bool = False,
        history: FilePath | None = None,
        plot: FilePath | None = None,
        check_numerics: bool = False,
        progress: bool = True,
    ) -> list[dict[str, float]]:
        """Train on a mapping of arrays, on batches, or on a function from the epoch to batches.

        With `resume`, go on from the checkpoint if it exists, or else from where this session
        stopped, until `epochs` or `steps` are done in all. Returns the metrics of each epoch.
        """
        trainer = self._trainer
        stopping = nullcontext() if checkpoint is None else exiting_on_termination()
        updates = trainer.updates
        trial = self._encoding.on_trial(lambda: trainer.updates != updates)
        with stopping, trial, trainer.ranks.together():
            training = self._dataset(data, batch_size, shuffle=shuffle, is_trained=True)
            held_out = selection = None
            if isinstance(validation, Real):
                held_out = training.split_off(validation)  # type: ignore[arg-type]
            elif validation is not None:
                held_out = self._dataset(validation, batch_size, argument="validation")
            if keep_best or patience is not None:
                watched = keep_best if isinstance(keep_best, str) else "loss"
                waited = None if patience is None else require_count("patience", patience)
                selection = Selection(watched, bool(keep_best), waited, greater_is_better)
            has_one_pass = steps is None or isinstance(data, Iterator)
            return Fit(
                trainer=trainer,
                files=RunFiles(self._checkpoints, checkpoint, checkpoint_every, history, plot),
                data=training,
                validation=held_out,
                metrics=self._metrics(metrics),
                selection=selection,
                callbacks=Callbacks(callbacks),
                epochs=1 if epochs is None and has_one_pass else epochs,
                steps=steps,
                check_numerics=check_numerics,
                progress=progress,
            ).run(resume=resume)

    def _dataset(self, data: Data, batch_size: int | None, **settings: Any) -> Dataset:
        return Dataset(self._trainer, self._encoding, data, batch_size, **settings)

    def _metrics(self, metrics: Iterable[Metric]) -> MetricSet:
        return MetricSet(metrics, self._trainer.loss, self._encoding.classes or ())

    def steps_per_epoch(self, data: Data, *, batch_size: int | None = None) -> int | None:
        """How many updates `fit` makes in each epoch, if the data can tell."""
        return self._dataset(data, batch_size, is_trained=True).length

    def evaluate(
        self, data: Data, *, batch_size: int | None = None, metrics: Iterable[Metric] = ()
    ) -> dict[str, float]:
        """The mean "loss" in inference mode, a classifier's "accuracy", and any other metrics."""
        with (trainer := self._trainer).ranks.together():
            return evaluate(trainer, self._dataset(data, batch_size), self._metrics(metrics))

    def predict(
        self, data: Data, *, batch_size: int | None = None, output: str | None = None
    ) -> np.ndarray | list[np.ndarray]:
        """A tensor for every row, in inference mode: by default, the one that the loss judges."""
        trainer, loss = self._trainer, self._trainer.loss
        name = output or (loss.prediction if isinstance(loss, Loss) else self.get_outputs()[0].name)
        reads = dependencies(self._runner.network, [name])
        return predict(trainer, self._dataset(data, batch_size, reads=reads), name)

    def save(
        self,
        path: FilePath,
        *,
        outputs: Iterable[str] | None = None,
        metadata: Mapping[str, str] | None = None,
    ) -> None:
        """Write an inference model with the current weights, without labels, loss or unused nodes.

        `outputs` names the tensors that it returns, if those are not the model's own."""
        self._trainer.save(path, outputs, self._encoding.metadata() | require_metadata(metadata))

    def save_weights(self, path: FilePath) -> None:
        """Write every float weight to a plain safetensors file."""
        save_weights(self._trainer, path)

    def load_weights(self, path: FilePath, *, strict: bool = True) -> None:
        """Take the weights from such a file. Unless it is `strict`, either side may have more."""
        load_weights(self._trainer, path, strict=strict)

    def save_adapter(self, folder: FilePath) -> None:
        """Write the adapters, and any other trained weights, as PEFT does."""
        save_adapter(self._trainer, folder)

    def load_adapter(self, folder: FilePath) -> None:
        """Take the weights from such a folder. One that does not fit changes nothing."""
        load_adapter(self._trainer, folder)

    def save_checkpoint(self, path: FilePath) -> None:
        """Write the weights, optimizer state, loss scale, random state and position in the data."""
        self._checkpoints.save(path)

    def load_checkpoint(self, path: FilePath) -> None:
        """Go back to a checkpoint. One that is damaged or does not fit changes nothing."""
        self._checkpoints.load(path, is_resuming=False)

    def export(
        self,
        path: FilePath,
        *,
        target: str | None = None,
        shapes: Mapping[str, Sequence[int | None]] | None = None,
        examples: Mapping[str, int] | None = None,
        outputs: Iterable[str] | None = None,
        label_type: Any = None,
        shared: bool = False,
    ) -> list[Path]:
        """Write `path` with the endings .o, .h and .weights, for C to go on training."""
        from ..export.exporter import Exporter

        exporter = Exporter(self._runner, path, target, shapes, examples, shared)
        return exporter.training(self._trainer, self._checkpoints.for_export, outputs, label_type)

    def profile(self, feed: Mapping[str, Any], *, runs: int = 9) -> Profile:
        """Time each kernel of a step. No weight or state changes."""
        trainer, arrays = self._trainer, self._trainer.convert(feed)
        spec = trainer.step_spec(infos_of(arrays), trainer.batcher.split(arrays))
        return profile(trainer.engine, spec, arrays, runs, trainer.scalars((0, 1)))

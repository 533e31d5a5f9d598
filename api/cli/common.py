"""The flags that commands share, and how they print.

A group of flags is a dataclass. A command takes it as one parameter.
"""

import dataclasses
import functools
import inspect
import os
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from ...support.errors import InputError, printable

if TYPE_CHECKING:
    from ..model.model import Model
    from ..session.options import Options
    from ..training.losses import Loss
    from ..training.optimizers import Optimizer, Rate

ModelPath = Annotated[str, Argument(metavar="MODEL", help="An ONNX file.")]
Shapes = Annotated[
    list[str] | None,
    Option("--shape", metavar="NAME=1x128", help="The shape of an input. May be repeated."),
]
TargetName = Annotated[
    str | None, Option(help="avx2, avx512, neon, baseline or LLVM's name for a processor.")
]
Metrics = Annotated[
    list[str] | None,
    Option("--metric", help="f1, f1_per_class, mae or perplexity. May be repeated."),
]
OPTIMIZERS = ("SGD", "Adam", "AdamW", "Adamax", "RMSprop", "Adagrad", "Adadelta", "LAMB")


def with_flag_groups(command: Callable[..., None]) -> Callable[..., None]:
    """The command as typer must see it, with the fields of each group as parameters."""
    own = inspect.signature(command).parameters.values()
    groups: dict[str, Any] = {
        p.name: p.annotation for p in own if dataclasses.is_dataclass(p.annotation)
    }
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}
    flat = [p for p in own if p.name not in groups]
    flat += [p for parameters in fields.values() for p in parameters.values()]

    @functools.wraps(command)
    def expanded(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{field: values.pop(field) for field in fields[name]})
        command(**values)

    signature = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in flat])
    vars(expanded)["__signature__"] = signature
    expanded.__annotations__ = {p.name: p.annotation for p in flat}
    return expanded


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


@dataclass
class RunFlags:
    """The `Options` that matter to inference."""

    threads: Annotated[
        int | None, Option(help="At most this many. Default: every physical core.")
    ] = None
    precision: Annotated[
        str | None, Option(help="Of matmuls and convolutions: float32, float16 or bfloat16.")
    ] = None
    partials: Annotated[str | None, Option(help="Sum half products in float or half.")] = None
    exact: Annotated[bool, Option("--exact", help="Use no algorithm that rounds otherwise.")] = (
        False
    )
    seed: Annotated[int, Option(help="For shuffling and random draws.")] = 0
    cache: Annotated[bool, Option(help="Keep compiled code on disk.")] = True

    def options(self, communicator: Any = None) -> "Options":
        from ..session.options import Options

        values = _given(**vars(self))
        if values.get("loss_scale", "auto") != "auto":
            try:
                values["loss_scale"] = float(values["loss_scale"])
            except ValueError:
                raise InputError("--loss-scale must be a number or auto") from None
        return Options(**values, communicator=communicator)


@dataclass
class StepFlags(RunFlags):
    """With those that matter to training."""

    accumulation: Annotated[int | None, Option(help="Micro-batches per replica and step.")] = None
    replicas: Annotated[int | None, Option(help="Copies of the model in this process.")] = None
    stages: Annotated[int | None, Option(help="Cut the model into a pipeline.")] = None
    recompute: Annotated[bool, Option("--recompute", help="Trade time for memory.")] = False
    loss_scale: Annotated[
        str | None, Option(help="A number, or auto. Default: auto with float16.")
    ] = None


@dataclass
class LossFlags:
    loss: Annotated[
        str | None, Option(help="cross-entropy, bce, mse, mae, huber, or a scalar of the model.")
    ] = None
    prediction: Annotated[
        str | None,
        Option(help="The tensor that a built-in loss judges. Default: the first output."),
    ] = None
    labels: Annotated[str | None, Option(help="The name of the labels.")] = None
    shift: Annotated[int | None, Option(help="For cross-entropy: 1 is next-token loss.")] = None
    ignore_index: Annotated[int | None, Option(help="For cross-entropy. Default: -100.")] = None
    label_smoothing: Annotated[float | None, Option(help="For cross-entropy.")] = None
    class_weights: Annotated[
        str | None, Option(metavar="1,5,2", help="For cross-entropy: a weight for each class.")
    ] = None

    def make_loss(self, model: "Model") -> "Loss | str":
        from ..training.losses import BY_NAME

        settings = _given(
            shift=self.shift, ignore_index=self.ignore_index, label_smoothing=self.label_smoothing
        )
        if self.class_weights is not None:
            try:
                settings["weight"] = list(map(float, self.class_weights.split(",")))
            except ValueError:
                raise InputError(
                    f'--class-weights takes numbers, not "{self.class_weights}"'
                ) from None
        if settings and self.loss != "cross-entropy":
            flag = next(iter(settings)).replace("_", "-").replace("weight", "class-weights")
            raise InputError(f"--{flag} needs --loss cross-entropy")
        if self.loss in BY_NAME:
            prediction = self.prediction or next(iter(model.outputs), "")
            return BY_NAME[self.loss](prediction, self.labels or "labels", **settings)
        if self.loss is None or self.loss not in model:
            found = f', not "{self.loss}"' * (self.loss is not None)
            raise InputError(f"--loss must be {', '.join(BY_NAME)} or a tensor of the model{found}")
        return self.loss


@dataclass
class TrainingFlags(LossFlags):
    """With the optimizer, and what it trains."""

    optimizer: Annotated[str, Option(help=", ".join(OPTIMIZERS).lower() + ".")] = "adamw"
    lr: Annotated[float | None, Option(help="The learning rate. Default: PyTorch's.")] = None
    weight_decay: Annotated[float | None, Option(help="Default: PyTorch's.")] = None
    momentum: Annotated[float | None, Option(help="For sgd and rmsprop.")] = None
    max_grad_norm: Annotated[float | None, Option(help="Clip the gradients to this norm.")] = None
    trainable: Annotated[
        list[str] | None, Option(metavar="GLOB", help="Train only these. May be repeated.")
    ] = None
    frozen: Annotated[
        list[str] | None, Option(metavar="GLOB", help="Do not train these. May be repeated.")
    ] = None
    unbatched: Annotated[
        list[str] | None, Option(metavar="NAME", help="An input with no batch axis.")
    ] = None
    lora: Annotated[
        int | None, Option(metavar="RANK", help="Train low-rank adapters, and not the weights.")
    ] = None
    lora_alpha: Annotated[float | None, Option(help="For --lora. Default: 8.")] = None
    lora_target: Annotated[
        list[str] | None, Option(metavar="NAME", help="For --lora: a layer. May be repeated.")
    ] = None

    def require_unused(self, options: "Options") -> None:
        """For a command that has been given no loss."""
        if self != TrainingFlags() or options.replicas * options.stages > 1:
            raise InputError("the flags for training need --loss")

    def arguments(self, model: "Model") -> dict[str, Any]:
        """Those of a `TrainingSession`."""
        from ..training.lora import LoRA

        adapting = _given(alpha=self.lora_alpha, targets=self.lora_target or None)
        if adapting and self.lora is None:
            raise InputError("--lora-alpha and --lora-target need --lora")
        return {
            "lora": None if self.lora is None else LoRA(self.lora, **adapting),
            "loss": self.make_loss(model),
            "optimizer": self.make_optimizer(self.lr),
            "trainable": self.trainable or None,
            "frozen": self.frozen,
            "unbatched": self.unbatched or (),
        }

    def make_optimizer(self, lr: "Rate | None") -> "Optimizer":
        from ..training import optimizers

        names = {name.lower(): name for name in OPTIMIZERS}
        if (name := names.get(self.optimizer.lower())) is None:
            raise InputError(
                f'--optimizer must be one of {", ".join(names)}, not "{self.optimizer}"'
            )
        kind = getattr(optimizers, name)
        if self.momentum is not None and not hasattr(kind, "momentum"):
            raise InputError(f"{name} takes no --momentum")
        values = _given(lr=lr, weight_decay=self.weight_decay, momentum=self.momentum)
        return kind(**values, max_grad_norm=self.max_grad_norm)


def assignments(texts: list[str] | None, flag: str, form: str) -> dict[str, str]:
    """The values of a repeated flag of the form NAME=VALUE."""
    for text in texts or ():
        if "=" not in text:
            raise InputError(f'{flag} takes {form}, not "{text}"')
    return {name: value for name, _, value in (text.rpartition("=") for text in texts or ())}


def require_unread(output: str, read: Iterable[str]) -> None:
    existing = filter(os.path.exists, read)
    if os.path.exists(output) and any(os.path.samefile(path, output) for path in existing):
        raise InputError(f"{output} is part of the model or its inputs, and would be overwritten")


def say(text: str) -> None:
    print(printable(text))


def note(text: str) -> None:
    print(printable(text), file=sys.stderr)

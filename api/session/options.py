"""How a session compiles and runs."""

import math
import numbers
from dataclasses import dataclass
from typing import Any, Literal, get_args

from ...runtime import machine
from ...support.arguments import require_count, require_flag
from ...support.errors import InputError
from ...support.plan import Partials, Precision


@dataclass(frozen=True, kw_only=True)
class Options:
    threads: int | None = None
    """An upper bound. The default is one for each physical core that the process may use."""
    concurrency: int = 1
    """How many calls run at once. They share the weights and divide the threads."""
    accumulation: int | None = None
    """Micro-batches per replica in a training step. By default one, or as many as were fed to a
    model that fixes its batch size."""
    replicas: int = 1
    stages: int = 1
    recompute: bool = False
    precision: Precision = "float32"
    partials: Partials = "float"
    loss_scale: float | Literal["auto"] | None = None
    """By default "auto" where gradients pass through float16, and else 1."""
    exact: bool = False
    seed: int = 0
    cache: bool = True
    communicator: Any = None

    def __post_init__(self) -> None:
        for name in "threads", "concurrency", "accumulation", "replicas", "stages":
            value = getattr(self, name)
            if value is not None or name not in ("threads", "accumulation"):
                vars(self)[name] = require_count(name, value)
        for name in "recompute", "exact", "cache":
            vars(self)[name] = require_flag(name, getattr(self, name))
        choices = {"precision": get_args(Precision), "partials": get_args(Partials)}
        for name, allowed in choices.items():
            if (value := getattr(self, name)) not in allowed:
                raise InputError(f"{name} must be one of {', '.join(allowed)}, not {value!r}")
        scale = self.loss_scale
        is_number = isinstance(scale, numbers.Real) and 0 < float(scale) < math.inf
        if not (is_number or scale is None or scale == "auto"):
            raise InputError(f'loss_scale must be a positive number or "auto", not {scale!r}')
        if not isinstance(self.seed, numbers.Integral):
            raise InputError(f"seed must be an integer, not {self.seed!r}")
        vars(self)["seed"] = int(self.seed)


def checked_options(options: object) -> Options:
    if not isinstance(options, Options | None):
        raise InputError(f"options must be a benday.Options, not a {type(options).__name__}")
    return options or Options()


def tiles_per_call(options: Options) -> int:
    threads = min(options.threads or machine.physical_cores(), machine.available_cores())
    return max(1, threads // options.concurrency)

"""The switches of PopART's graph rewrites. Benday has its own rewrites, and only checks these."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..arguments import checked, dispatch
from ..enums import PatternsLevel
from ..errors import popart_exception


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


MANDATORY = _names("""
    AbsGradOp AllReduceToIdentity Atan2Arg0GradOp Atan2Arg1GradOp ConvDataGrad
    ConvFlipWeightsGradOp ConvTranspose CosGradOp CoshOp DivArg0GradOp DivArg1GradOp ExpGradOp
    Expm1GradOp FmodArg0GradOp Log1pGradOp LogGradOp LoopScanOut MatMulLhsGradOp MatMulOp
    MatMulRhsGradOp MulArgGradOp PowArg0GradOp PowArg1GradOp RandomNormalLikeOpPattern
    RandomUniformLikeOpPattern ReciprocalGradOp ScanToLoop SinGradOp SqrtGradOp SubtractArg1GradOp
    ZerosLikeOpPattern
""")
DEFAULT = MANDATORY | _names("""
    ConvFlipWeightsDoubleFlip DecomposeBinaryConstScalar ExpandCast InitAccumulate
    LambSerialisedWeight NegativeOneScale NlllWithSoftmaxGradDirect OpToIdentity PackedDataBlock
    PadSum PostNRepl PreUniRepl RemoveUnnecessaryLossGradCast SoftmaxGradDirect SplitGradOpToConcat
    SplitOp SumToAdd TransposeToIdentityOrReshapePattern UpsampleToResize
""")
ALL = DEFAULT | _names("LSTMOp Slice2SliceSubsample SplitGather TiedGather TiedGatherAccumulate")
IN_PLACING = _names("InPlace UpdateInplacePrioritiesForIpu")
"""These can be set by name, but not queried by name."""
EXCLUDABLE = ALL | _names("""
    AdamDecompose AdaptiveDecompose SGD0Decompose SGD1Decompose SGD2Decompose
    ContiguateIpuCopyIndicesPattern ViewSimplifyPattern InPlace
""")
"""What `Builder.excludePatterns` may name."""

_LEVELS = {
    PatternsLevel.NoPatterns: frozenset[str](),
    PatternsLevel.Minimal: MANDATORY,
    PatternsLevel.Default: DEFAULT | {"InPlace"},
    PatternsLevel.All: ALL | {"InPlace"},
}


def _switch(name: str) -> property:
    return property(lambda self: name in self._on, lambda self, on: self.enablePattern(name, on))


class Patterns:
    """`Patterns(level)`, or `Patterns(names)` to turn on just those."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._on: set[str] = set()
        self._asserts = True
        dispatch("__init__", [Patterns._at_level, Patterns._named], (self, *args), kwargs)

    def _at_level(self, level: PatternsLevel = PatternsLevel.Default) -> None:
        self._on.update(_LEVELS[level])

    def _named(self, patterns: Sequence[str]) -> None:
        for name in patterns:
            self.enablePattern(name, True)

    @checked
    def enablePattern(self, name: str, on: bool) -> Patterns:
        if name not in ALL | IN_PLACING:
            raise popart_exception(f"Unknown pattern {name}")
        if not on and self._asserts and name in MANDATORY:
            raise popart_exception(
                f"Pattern '{name}' is mandatory and must not be disabled. "
                "To disable it all the same, call enableRuntimeAsserts(False) first"
            )
        (self._on.add if on else self._on.discard)(name)
        return self

    @checked
    def enableRuntimeAsserts(self, on: bool) -> Patterns:
        self._asserts = on
        return self

    @checked
    def isPatternEnabled(self, name: str) -> bool:
        if name not in ALL:
            raise popart_exception(f"Unknown pattern {name}")
        return name in self._on

    def __repr__(self) -> str:
        return " ".join(sorted(self._on))

    InPlace = _switch("InPlace")
    PreUniRepl = _switch("PreUniRepl")
    PostNRepl = _switch("PostNRepl")
    OpToIdentity = _switch("OpToIdentity")
    SoftMaxGradDirect = _switch("SoftmaxGradDirect")
    NlllWithSoftMaxGradDirect = _switch("NlllWithSoftmaxGradDirect")
    SubtractArg1GradOp = _switch("SubtractArg1GradOp")
    MulArgGradOp = _switch("MulArgGradOp")
    MatMulOp = _switch("MatMulOp")
    MatMulLhsGradOp = _switch("MatMulLhsGradOp")
    MatMulRhsGradOp = _switch("MatMulRhsGradOp")


def require_mandatory(patterns: Patterns) -> None:
    """What a session asks of its patterns."""
    if patterns._asserts and (missing := MANDATORY - patterns._on):
        raise popart_exception(
            f"Pattern '{min(missing)}' must be enabled. "
            "To run without it, call enableRuntimeAsserts(False) on the patterns"
        )

"""PopART's Python API on Benday."""

# ruff: noqa: F401, F403
# pyright: reportUnusedImport=false

from .builder.builder import (
    Builder,
    defaultAiGraphcoreOpset,
    defaultAiOnnxMlOpset,
    defaultAiOnnxOpset,
)
from .builder.operations import (
    OperatorIdentifier,
    getSupportedOperations,
    getSupportedOperationsDefinition,
    getUnsupportedOperations,
)
from .config.dataflow import AnchorReturnType, DataFlow, InputSettings, InputShapeInfo
from .config.debug import (
    DebugContext,
    DebugInfo,
    SourceLocation,
    closePoplarDebugInfo,
    initializePoplarDebugInfo,
)
from .config.devices import DeviceInfo, DeviceManager, syncPatternFromString, syncPatternToString
from .config.optimizers import (
    SGD,
    Adam,
    Adaptive,
    ClipNormSettings,
    ConstSGD,
    Optimizer,
    OptimizerValue,
    OptimizerValueMap,
)
from .config.options import SessionOptions
from .config.patterns import Patterns
from .config.prefixes import prefix_functions as _prefix_functions
from .config.replica_groups import CommGroup, VariableSettings
from .config.settings import (
    AccumulateOuterFragmentSettings,
    AutodiffSettings,
    AutomaticLossScalingSettings,
    BatchSerializationSettings,
    ExecutionPhaseSettings,
    ExperimentalSettings,
    ReplicatedCollectivesSettings,
    TensorLocation,
    TensorLocationSettings,
)
from .enums import *
from .errors import (
    OutOfMemoryException,
    popart_exception,
    popart_internal_exception,
    popart_runtime_error,
    poplar_application_runtime_error,
    poplar_exception,
    poplar_recoverable_runtime_error,
    poplar_runtime_error,
    poplar_system_runtime_error,
    poplar_unknown_runtime_error,
    poplar_unrecoverable_runtime_error,
    poplibs_exception,
)
from .files.numerics import NumericsReport
from .files.transformer import GraphTransformer
from .logs import Logger, getLogger
from .out_of_scope import _internal, ir
from .session import InferenceSession, TrainingSession
from .session.stepio import PyStepIO, PyStepIOCallback, PyWeightsIO
from .tensorinfo import TensorInfo, getTensorInfo
from .version import packageHash, versionNumber, versionString

__version__ = versionString()

globals().update(_prefix_functions())

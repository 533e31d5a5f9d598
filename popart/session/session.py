"""`InferenceSession` and `TrainingSession`."""

from __future__ import annotations

import copy
import json
import os
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from benday import ResourceError
from benday.api.extend.models import FilePath
from benday.api.extend.programs import new_engine

from ..arguments import checked, dispatch
from ..config.configuration import Configuration
from ..config.dataflow import DataFlow, InputShapeInfo
from ..config.devices import DeviceInfo
from ..config.optimizers import Optimizer, require_replacement
from ..config.options import SessionOptions
from ..config.patterns import Patterns
from ..enums import DeviceType, IrSerializationFormat
from ..errors import (
    OutOfMemoryException,
    popart_exception,
    popart_runtime_error,
    poplar_exception,
    translated,
)
from ..files.external_data import move_external
from ..files.models import ModelOrFilename, load_model
from ..files.popef import file_for
from ..logs import getLogger
from ..lowering.session_model import SessionModel
from ..lowering.translation import MAIN, Translation
from ..tensorinfo import TensorInfo, from_benday
from . import reports
from .dot_files import write_dot_files
from .programs import Programs
from .runner import WORD, Runner
from .stepio import IStepIO, PyWeightsIO
from .variables import Variables

_log = getLogger("session")
_DEVICE_CALLS = {"run": "run(const IStepIO &)", "setRandomSeed": "setRandomSeedFromHost(uint64_t)"}
"""What errors call a method, where that is not its own name."""


class Session:
    def __init__(
        self,
        model: ModelOrFilename,
        flow: DataFlow,
        device: DeviceInfo | None,
        shapes: InputShapeInfo | None,
        patterns: Patterns | None,
        options: SessionOptions | None,
        loss: str | None = None,
        optimizer: Optimizer | None = None,
    ) -> None:
        if device is None:
            raise popart_exception("Must pass a valid deviceInfo to the session's constructor")
        options = options or SessionOptions()
        self._progress = options.compilationProgressLogger
        given = flow, options, patterns or Patterns(), loss, optimizer
        flow, options, patterns, loss, optimizer = copy.deepcopy(
            given, {id(self._progress): self._progress}
        )
        self._config = config = Configuration(flow, device, options, patterns, loss, optimizer)
        proto = load_model(model)
        config.check()
        with translated():
            self._model = SessionModel(proto, shapes or InputShapeInfo(), config)
            engine = new_engine()
            self._translation = Translation(self._model, config, engine.tiles)
            self._runner = Runner(self._translation, engine)
            self._variables = Variables(self._translation, engine.store)
        write_dot_files(self._translation)
        self.dataFlow = copy.deepcopy(flow)
        self.replicationFactor, self.accumulationFactor = config.replicas, config.accumulation
        self._programs = Programs(self._translation)
        self._is_prepared = self._has_weights = False

    # Tensors

    def initAnchorArrays(self) -> dict[str, np.ndarray]:
        return {name: stream.empty() for name, stream in self._runner.anchors.items()}

    @checked
    def getInfo(self, id: str) -> TensorInfo:
        if id not in (infos := self._translation.table.infos):
            raise popart_exception(f"No Ir::Tensor with TensorId '{id}' in Tensors::get(..)")
        return from_benday(infos[id])

    def getAllTensorIds(self) -> set[str]:
        analysis = self._translation.analysis
        used = {name for node in analysis.ops.values() for name in (*node.input, *node.output)}
        pruned = analysis.infos.keys() - used - set(analysis.roots)
        return self._translation.table.infos.keys() - pruned

    getTensorIds = getAllTensorIds

    # Compiling

    def prepareDevice(self, loadEngine: bool = True) -> None:
        if self._is_prepared:
            return
        self._translation.check_for_device()
        if not self._config.options.compileEngine:
            return
        total = self._config.options.compilationProgressTotal
        report = self._progress or (lambda done, total: None)
        report(0, total)
        with translated():
            try:
                self._runner.load(self._programs.obtain())
            except ResourceError as error:
                raise OutOfMemoryException(str(error)) from None
        report(total, total)
        self._is_prepared = True
        if loadEngine and self._config.device.type is not DeviceType.OfflineIpu:
            self.loadEngineAndConnectStreams()

    def loadEngineAndConnectStreams(self) -> None:
        self._require_prepared("loadEngineAndConnectStreams")
        self._require_online()
        self._config.device.attach()

    def _require_prepared(self, method: str) -> None:
        if not self._is_prepared:
            call = _DEVICE_CALLS.get(method, f"{method}()")
            raise popart_runtime_error(
                f"Devicex::prepare() must be called before Devicex::{call} is called."
            )

    def _require_online(self) -> None:
        if self._config.device.type is DeviceType.OfflineIpu:
            raise popart_exception("Offline IPU device is not configured for execution")

    # Exporting

    def _require_exportable(self) -> None:
        if not self._config.is_hardware:
            raise popart_exception(
                f"Executables for device type {self._config.device.type} cannot be saved"
            )

    def compileAndExport(self, filename: FilePath) -> None:
        self._require_exportable()
        self.prepareDevice(loadEngine=False)
        self.saveExecutable(filename)

    def saveExecutable(
        self, path: FilePath, savePopartMetadata: bool = True, saveVariables: bool = True
    ) -> None:
        self._save(file_for(path, "executable.popef"), programs=True, variables=saveVariables)

    def saveVariables(self, path: FilePath) -> None:
        self._save(file_for(path, "variables.popef"), programs=False, variables=True)

    def _save(self, file: Path, *, programs: bool, variables: bool) -> None:
        self._require_exportable()
        self._require_prepared("serializeExecutable")
        values = self._variables.source if variables else {}
        self._programs.save(file, values, with_programs=programs)

    def loadExecutable(self, filename: FilePath) -> None:
        file = file_for(filename, "executable.popef")
        self._variables.source |= self._programs.load(file, self._variables.source)
        self._variables.load()

    def updateEngineCache(self) -> None:
        """There is nothing to scan: `prepareDevice` looks in the cache itself."""

    # Running

    def run(self, *args: Any, **kwargs: Any) -> None:
        """Takes a step IO and a debug name, after a program's handle if it is not the main one."""
        dispatch("run", [Session._run_main, Session._run], (self, *args), kwargs)

    def _run_main(self, stepio: IStepIO, debugName: str = "") -> None:
        self._run(MAIN, stepio)

    def _run(self, programHandle: str, stepio: IStepIO, debugName: str = "") -> None:
        if not self._config.options.compileEngine:
            raise popart_exception("Trying to run a session whose 'compileEngine' option is false")
        needs_weights = self._config.trains and self._model.weights
        if needs_weights and not self._has_weights and not self._runner.is_synthetic:
            raise popart_exception(
                "Must call weightsFromHost before run as the model has initializers "
                "and the session has been created in training mode"
            )
        self._require_online()
        self._require_prepared("run")
        self._config.device.attach()
        self._runner.run(programHandle, stepio)

    # Variables

    def weightsFromHost(self) -> None:
        self._require_prepared("weightsFromHost")
        self._require_online()
        if not self._runner.is_synthetic:
            self._variables.load()
        self._has_weights = True

    def weightsToHost(self) -> None:
        self._require_prepared("weightsToHost")
        self._require_online()
        if not self._runner.is_synthetic:
            self._variables.take_snapshot()

    @checked
    def readWeights(self, weightsIo: PyWeightsIO) -> None:
        self._variables.read(weightsIo.arrays)

    def _require_variables(self, method: str, advice: str = "") -> None:
        if self._config.has_constant_weights:
            raise popart_exception(f"Cannot call {method} when constantWeights is set{advice}")

    @checked
    def writeWeights(self, weightsIo: PyWeightsIO) -> None:
        self._require_variables(
            "writeWeights",
            ". Set `constantWeights` to False in the `SessionOption`s when initialising the "
            "session to enable this behaviour.",
        )
        self._variables.write(weightsIo.arrays)

    def resetHostWeights(
        self,
        modelProtoOrFilename: ModelOrFilename,
        ignoreWeightsInModelWithoutCorrespondingHostWeight: bool = False,
    ) -> None:
        self._require_variables("resetHostWeights")
        model = load_model(modelProtoOrFilename)
        self._variables.reset(
            model, ignore_unknown=ignoreWeightsInModelWithoutCorrespondingHostWeight
        )
        self._has_weights = False

    def modelToHost(self, path: FilePath) -> None:
        self.weightsToHost()
        if not self._runner.is_synthetic:
            self._variables.refresh_source()
        self._variables.save_model(path)

    def updateExternallySavedTensorLocations(self, old: FilePath, new: FilePath, /) -> None:
        move_external(self._model.proto, os.fspath(old), os.fspath(new))

    def broadcastWeights(self, rootRank: int = 0) -> None:
        """Give every rank the host's weights of the root."""
        if rootRank != 0:
            raise popart_exception("broadcastWeights can only broadcast from rank 0")
        ranks, source = self._runner.ranks, self._variables.source
        arrays = {name: np.array(x, order="C") for name, x in source.items()}
        with translated(), ranks.together():
            ranks.broadcast(arrays.values())
        source |= arrays

    # Randomness

    def _has_seed(self, method: str) -> bool:
        if not self._runner.is_seeded:
            _log.warn(f"{method} has no effect: the session has no random behaviour")
            return False
        self._require_prepared(method)
        return True

    @checked
    def setRandomSeed(self, seedValue: int) -> None:
        if self._has_seed("setRandomSeed"):
            self._runner.seed = seedValue % WORD**2

    def getRandomSeed(self) -> int:
        return self._runner.seed if self._has_seed("getRandomSeed") else 0

    def _require_rng_state(self, verb: str) -> None:
        if not self._config.options.enableLoadAndOffloadRNGState:
            raise popart_exception(
                f"Trying to {verb} the RNG state, but the session option "
                "enableLoadAndOffloadRNGState must be set to True."
            )
        self._require_prepared(f"{verb}RngState")

    def getRNGState(self) -> list[int]:
        """Draws depend on nothing but the seed, so its two words are the state of all replicas."""
        self._require_rng_state("get")
        seed = self._runner.seed
        return [] if self._runner.is_synthetic else [seed % WORD, seed // WORD]

    @checked
    def setRNGState(self, rngValue: list[int]) -> None:
        self._require_rng_state("set")
        if len(rngValue) != 2:
            raise popart_exception(
                f"Devicex::setRngStateValue received rngState of size {len(rngValue)}; "
                "was expecting size 2"
            )
        if not self._runner.is_synthetic:
            self._runner.seed = rngValue[0] % WORD + rngValue[1] % WORD * WORD

    # Reports

    def getCycleCount(self, id: str = "") -> int:
        """Nanoseconds: the cycles of a clock of 1 GHz."""
        return reports.cycle_count(self._config, self._runner.nanoseconds, id)

    def _require_report(self) -> None:
        if not self._is_prepared:
            raise popart_exception("Session must have been prepared before a report can be fetched")
        if self._programs.are_from_file:
            raise popart_exception("Unable to get reports when using a cached executable.")
        if self._config.device.type is DeviceType.Cpu:
            raise poplar_exception("No report: Profiling is disabled for current device type.")

    def getSummaryReport(self, resetProfile: bool = True) -> str:
        self._require_report()
        executable = self._runner.programs[MAIN].executable
        return reports.summary_report(executable, self._runner.engine.tiles)

    def getReport(self) -> NoReturn:
        self._require_report()
        raise popart_exception("Poplar's own reports do not exist in Benday: use getSummaryReport")

    getSerializedGraph = getReport

    def _serializeIr(self, format: IrSerializationFormat = IrSerializationFormat.JSON) -> str:
        return (
            ""
            if self._programs.are_from_file
            else json.dumps(reports.listed_graphs(self._translation))
        )

    def checkInplacingAmbiguity(self) -> None:
        """There is never any: no rewrite of Benday's can change what an op reads."""

    def getIr(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise popart_exception("PopART's IR and streams are part of popxl, which Benday lacks")

    connectStreamToCallback = getIr
    fromIr = classmethod(getIr)  # pyright: ignore


class InferenceSession(Session):
    @checked
    def __init__(
        self,
        fnModel: ModelOrFilename,
        dataFlow: DataFlow,
        deviceInfo: DeviceInfo | None,
        inputShapeInfo: InputShapeInfo | None = None,
        patterns: Patterns | None = None,
        userOptions: SessionOptions | None = None,
        name: str = "inference",
    ) -> None:
        super().__init__(fnModel, dataFlow, deviceInfo, inputShapeInfo, patterns, userOptions)


class TrainingSession(Session):
    @checked
    def __init__(
        self,
        fnModel: ModelOrFilename,
        dataFlow: DataFlow,
        loss: str,
        optimizer: Optimizer,
        deviceInfo: DeviceInfo | None,
        inputShapeInfo: InputShapeInfo | None = None,
        patterns: Patterns | None = None,
        userOptions: SessionOptions | None = None,
        name: str = "training",
    ) -> None:
        given = fnModel, dataFlow, deviceInfo, inputShapeInfo, patterns, userOptions
        super().__init__(*given, loss, optimizer)
        for name, scalar in self._translation.table.scalars.items():
            self._runner.engine.store[name] = scalar.array()

    @checked
    def updateOptimizerFromHost(self, optimizer: Optimizer) -> None:
        assert self._config.optimizer is not None
        require_replacement(self._config.optimizer, optimizer)
        for name, value in self._translation.changed_scalars(optimizer).items():
            self._runner.engine.store[name] = value

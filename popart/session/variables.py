"""The three copies of a session's variables, as in PopART.

`writeWeights` changes the source, and `weightsFromHost` copies that to the live variables, which
runs update. `weightsToHost` copies those to the snapshot, which `readWeights` reads.
"""

from collections.abc import Mapping

import numpy as np
import onnx

from benday.api.extend import models
from benday.api.extend.models import FilePath
from benday.api.extend.programs import Store
from benday.api.extend.tensors import INT32, INT64, UINT32, UINT64, TensorInfo

from ..config.replica_groups import VariableSettings
from ..enums import VariableRetrievalMode
from ..errors import listed, popart_exception
from ..files.external_data import file_of
from ..files.models import to_array, to_tensor
from ..files.writing import write_errors
from ..lowering.translation import Translation
from ..tensorinfo import described
from ..update.loss_scaling import COUNTER, is_saved_counter, resumed_counter, saved_counters

_info = lambda array: TensorInfo(array.dtype, array.shape)


def _as_wide_as(array: np.ndarray, other: np.ndarray) -> np.ndarray:
    """`getInfo` calls a weight of 64-bit integers one of 32 bits, so the host may use either."""
    is_twin = {array.dtype, other.dtype} in ({INT32, INT64}, {UINT32, UINT64})
    return array.astype(other.dtype) if is_twin else array


class Variables:
    def __init__(self, translation: Translation, store: Store) -> None:
        self._model = model = translation.model
        self._config = translation.config
        self._store, self._owners = store, translation.table.owners
        self._per_replica = set(translation.per_replica)
        self.state = {name: self._resumed(name, x) for name, x in translation.table.state.items()}
        self.source = {name: model.initial[name] for name in model.variables} | self.state
        self._snapshot: dict[str, np.ndarray] = {}
        self._take_phase(model.initial)
        self._tracked = len(translation.tracked)
        self.streamed = sorted(filter(self._is_streamed, self.source))
        """Those that the host can read and write, in the order in which files get them."""
        store.load(model.network.initializers, model.network.stored)
        self.load()
        self._add_external_state()

    def _resumed(self, name: str, fresh: np.ndarray) -> np.ndarray:
        saved = self._model.initial.get(name, fresh)
        if saved.size != fresh.size:
            raise popart_exception(
                f"The initializer '{name}' is {described(_info(saved))}, "
                f"but the optimizer needs {described(_info(fresh))}"
            )
        return saved.astype(fresh.dtype, copy=False).reshape(fresh.shape)

    def _take_phase(self, initializers: Mapping[str, np.ndarray]) -> None:
        if COUNTER in self.source:
            self.source |= resumed_counter(initializers)

    def _is_streamed(self, name: str) -> bool:
        options = self._config.options
        is_off = options.disableOptimizerStateTensorStreams and (
            options.disableGradAccumulationTensorStreams or not name.startswith("Accl___")
        )
        return name not in self.state or not (is_off or name.startswith("Counter___"))

    def _settings(self, name: str) -> VariableSettings:
        return self._model.settings.get(self._owners.get(name, name), VariableSettings())

    def load(self) -> None:
        for name, value in self.source.items():
            groups = self._settings(name).groups(self._config.replicas)
            if name in self._per_replica:
                group_of = {member: i for i, group in enumerate(groups) for member in group}
                by_group = value if len(groups) > 1 else value[np.newaxis]
                value = by_group[[group_of[replica] for replica in sorted(group_of)]]
            self._store[name] = value

    def _live(self, name: str, *, of_all_replicas: bool) -> np.ndarray:
        live, replicas = self._store[name], self._config.replicas
        if name not in self._per_replica:
            return np.array([live] * replicas if of_all_replicas else live)
        firsts = [group[0] for group in self._settings(name).groups(replicas)]
        return np.array(live if of_all_replicas else live[firsts if len(firsts) > 1 else 0])

    def _returns_all(self, name: str) -> bool:
        mode = self._settings(name).getRetrievalMode()
        return mode is VariableRetrievalMode.AllReplicas and self._config.replicas > 1

    def take_snapshot(self) -> None:
        self._snapshot = {
            name: self._live(name, of_all_replicas=self._returns_all(name))
            for name in self.streamed
        }
        if not self._config.options.enableVariablesCaching:
            self.refresh_source()

    def refresh_source(self) -> None:
        names = [*self.streamed, *({COUNTER} & self.source.keys())]
        self.source |= {name: self._live(name, of_all_replicas=False) for name in names}

    def _seen_by_host(self, name: str) -> np.ndarray:
        returns_all = self._returns_all(name)
        if not self._config.options.enableVariablesCaching and not returns_all:
            return self.source[name]
        if name in self._snapshot:
            return self._snapshot[name]
        return np.zeros_like(self._live(name, of_all_replicas=returns_all))

    def read(self, arrays: Mapping[str, np.ndarray]) -> None:
        wanted = {name: arrays[name] for name in self.streamed if name in arrays}
        values = {x: _as_wide_as(self._seen_by_host(x), wanted[x]) for x in wanted}
        for name, array in wanted.items():
            if array.nbytes != values[name].nbytes:
                raise popart_exception(
                    f"sizes (in bytes) of src ({values[name].nbytes}) and dst ({array.nbytes}) "
                    f"differ in hostStreamToHost for {name}"
                )
        for name, array in wanted.items():
            array.reshape(-1).view(np.uint8)[:] = np.ravel(values[name]).view(np.uint8)

    def write(self, arrays: Mapping[str, np.ndarray]) -> None:
        named = (name for name in self.streamed if name in arrays)
        given = {name: _as_wide_as(np.array(arrays[name]), self.source[name]) for name in named}
        for name, array in given.items():
            if _info(array) != (expected := _info(self.source[name])):
                raise popart_exception(
                    f"Trying to write weights using tensor with non matching tensor info: "
                    f"'{name}' has shape {listed(expected.shape)} and type {expected.dtype}, "
                    f"but the array has shape {listed(array.shape)} and type {array.dtype}"
                )
        self.source |= given

    def reset(self, model: onnx.ModelProto, *, ignore_unknown: bool) -> None:
        given, counters = dict[str, np.ndarray](), dict[str, np.ndarray]()
        for tensor in model.graph.initializer:
            if is_saved_counter(name := tensor.name) and COUNTER in self.source:
                counters[name] = to_array(tensor)
            elif name in self.source:
                given[name] = array = to_array(tensor)
                if _info(array) != _info(self.source[name]):
                    raise popart_exception(
                        "Trying to reset weights using tensor with non matching tensor info. "
                        f"Tensor ID: {name}"
                    )
            elif not ignore_unknown and name not in self._model.initial:
                raise popart_exception(f"resetWeights, no tensor '{name}' in tensors")
        self.source |= given
        self._take_phase(counters)

    def _add_external_state(self) -> None:
        """The state of a weight that lies in a file goes in the same file."""
        graph = self._model.proto.graph
        present = {tensor.name: tensor for tensor in graph.initializer}
        added = []
        with write_errors(), models.SideFileEditor() as editor:
            for name in (name for name in self.streamed if name not in present):
                owner = present.get(self._owners.get(name, ""))
                if owner is not None and models.is_external(owner):
                    added.append(tensor := models.tensor_header(name, self.source[name]))
                    editor.append(file_of(owner), tensor, self.source[name])
        graph.initializer.extend(added)

    def save_model(self, path: FilePath) -> None:
        """Write the model with the source's values. Those that lie in files are written there."""
        model = models.copied(self._model.proto)
        for tensor in filter(models.is_external, models.tensors_in(model.graph)):
            file_of(tensor)  # which refuses one whose file has gone
        values = {name: self.source[name] for name in self.streamed}
        if COUNTER in self.source and not self._config.options.disableOptimizerStateTensorStreams:
            count, accumulation = int(self.source[COUNTER]), self._config.accumulation
            values |= saved_counters(count, self._tracked, accumulation)
            others = (
                models.copied(x) for x in model.graph.initializer if not is_saved_counter(x.name)
            )
            models.replace_all(model.graph.initializer, list(others))
        present = {tensor.name: tensor for tensor in model.graph.initializer}
        external: list[tuple[onnx.TensorProto, np.ndarray]] = []
        for name, value in sorted(values.items()):
            if (tensor := present.get(name)) is None:
                model.graph.initializer.append(to_tensor(value, name))
            elif models.is_external(tensor):
                external.append((tensor, value))
            elif tensor.raw_data and len(tensor.raw_data) == value.nbytes:
                tensor.raw_data = value.tobytes()
            else:
                tensor.CopyFrom(to_tensor(value, name))
        with write_errors(), models.atomic_write(path) as file, models.SideFileEditor() as editor:
            file.write(model.SerializeToString())
            file.flush()  # If the disk is full, no file has been replaced yet.
            for tensor, value in external:
                editor.overwrite(file_of(tensor), tensor, value)

"""Devices. Each is this CPU, and remembers what it was asked to be."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, ClassVar

from ..arguments import checked
from ..enums import DeviceConnectionType, DeviceSelectionCriterion, DeviceType, SyncPattern
from ..errors import popart_exception

ALL_TILES = 1472
"""The tiles of one IPU."""

SYSTEM_IPUS = 16
"""`enumerateDevices` divides this many IPUs into devices."""


_VERSIONS = {
    DeviceType.Cpu: "<unknown-cpu>",
    DeviceType.Sim: "<unknown-sim>",
    DeviceType.OfflineIpu: "<offline-ipu>",
}


def syncPatternToString(pattern: SyncPattern) -> str:
    return str(pattern)


def syncPatternFromString(text: str) -> SyncPattern:
    for pattern in SyncPattern:
        if str(pattern) == text:
            return pattern
    raise popart_exception(f"Unknown SyncPattern setting: {text}")


@dataclass(frozen=True, eq=False)
class DeviceInfo:
    """Attaching is bookkeeping only, so a session goes on working after a `with` block ends."""

    type: DeviceType
    numIpus: int = 1
    tilesPerIPU: int = 1
    ipuVersion: str = "ipu2"
    connectionType: DeviceConnectionType = DeviceConnectionType.Always
    id: int = 0
    _attached: list[bool] = field(default_factory=lambda: [False], repr=False)

    numWorkerContexts: ClassVar[int] = 6

    @property
    def tilesPerIpu(self) -> int:
        return self.tilesPerIPU

    @property
    def version(self) -> str:
        if self.type is DeviceType.Ipu:
            return "1.0.0" if self.isAttached else "<unknown-ipu-unattached>"
        return _VERSIONS.get(self.type, self.ipuVersion)

    @property
    def driverIds(self) -> list[int]:
        first = self.id % SYSTEM_IPUS * self.numIpus
        return list(range(first, first + self.numIpus))

    @property
    def isAttached(self) -> bool:
        return self._attached[0]

    def attach(self) -> bool:
        if self.type is DeviceType.OfflineIpu:
            raise popart_exception("Cannot attach to offline device")
        self._attached[0] = True
        return True

    def tryAttachUntilTimeout(self) -> bool:
        return self.attach()

    def detach(self) -> None:
        if self.type is DeviceType.OfflineIpu:
            raise popart_exception("Cannot detach from offline device")
        self._attached[0] = False

    def __enter__(self) -> DeviceInfo:
        return self

    def __exit__(self, *exception: object) -> None:
        self._attached[0] = False


def _connected(device: DeviceInfo) -> DeviceInfo:
    if device.connectionType is DeviceConnectionType.Always:
        device.attach()
    return device


def _from_options(
    kind: DeviceType, options: dict[str, Any], others: Collection[str], tiles: int
) -> DeviceInfo:
    known = ["numIPUs", "tilesPerIPU", *others]
    for key in options.keys() - set(known):
        raise popart_exception(f"Invalid option `{key}'. The options are {', '.join(known)}")

    def count(key: str, default: int) -> int:
        if not (text := str(options.get(key, default))).isdecimal():
            raise popart_exception(f"Invalid value '{text}' for option `{key}'")
        return int(text) or default

    version = str(options.get("ipuVersion", "ipu2"))
    if version not in ("ipu1", "ipu2", "ipu21"):
        raise popart_exception(f"Invalid value '{version}' for option `ipuVersion'")
    offline = kind is DeviceType.OfflineIpu
    connection = DeviceConnectionType.Never if offline else DeviceConnectionType.Always
    ipus, tiles = count("numIPUs", 1), count("tilesPerIPU", tiles)
    return _connected(DeviceInfo(kind, ipus, tiles, version, connection))


def _hardware(id: int, tiles: int, connection: DeviceConnectionType) -> DeviceInfo:
    """Ids count the devices of one IPU, then those of two, of four and so on."""
    ipus = 2 ** (id // SYSTEM_IPUS)
    return DeviceInfo(DeviceType.Ipu, ipus, tiles or ALL_TILES, "ipu2", connection, id)


def _hardware_ids(ipus: int) -> range:
    if ipus <= 0 or ipus & (ipus - 1):
        return range(0)
    first = (ipus.bit_length() - 1) * SYSTEM_IPUS
    return range(first, first + max(SYSTEM_IPUS // ipus, 1))


def _acquire(id: int, tiles: int, connection: DeviceConnectionType) -> DeviceInfo:
    if connection is DeviceConnectionType.Never:
        raise popart_exception(
            "Trying to acquire a hardware device when connectionType is "
            "DeviceConnectionType::Never. For offline compilation, use createOfflineIPUDevice"
        )
    return _connected(_hardware(id, tiles, connection))


class DeviceManager:
    _instance: ClassVar[DeviceManager | None] = None

    def __new__(cls) -> DeviceManager:
        if cls._instance is None:
            cls._instance = super().__new__(cls)
        return cls._instance

    def createCpuDevice(self) -> DeviceInfo:
        return _connected(DeviceInfo(DeviceType.Cpu))

    @checked
    def createIpuModelDevice(self, opts: dict[str, Any]) -> DeviceInfo:
        return _from_options(DeviceType.IpuModel, opts, ["compileIPUCode", "ipuVersion"], 4)

    @checked
    def createSimDevice(self, opts: dict[str, Any]) -> DeviceInfo:
        return _from_options(DeviceType.Sim, opts, [], 4)

    @checked
    def createOfflineIPUDevice(self, opts: dict[str, Any]) -> DeviceInfo:
        others = ["ipuVersion", "syncPattern", "gatewayMode"]
        return _from_options(DeviceType.OfflineIpu, opts, others, ALL_TILES)

    @checked
    def createOfflineIpuFromDeviceInfo(self, info: DeviceInfo) -> DeviceInfo:
        sizes = {"numIPUs": info.numIpus, "tilesPerIPU": info.tilesPerIPU}
        return self.createOfflineIPUDevice({**sizes, "ipuVersion": info.ipuVersion})

    @checked
    def createOfflineIpuFromSystemString(self, system: str, numIpus: int) -> DeviceInfo:
        version = "ipu21" if system.lower() in ("ipu21", "c600") else "ipu2"
        return self.createOfflineIPUDevice({"numIPUs": numIpus, "ipuVersion": version})

    @checked
    def acquireAvailableDevice(
        self,
        numIpus: int = 1,
        tilesPerIpu: int = 0,
        pattern: SyncPattern = SyncPattern.Full,
        connectionType: DeviceConnectionType = DeviceConnectionType.Always,
        selectionCriterion: DeviceSelectionCriterion = DeviceSelectionCriterion.First,
    ) -> DeviceInfo:
        if not (ids := _hardware_ids(numIpus)):
            raise popart_exception(
                f"You have attempted to acquire {numIpus} IPUs. "
                "The number of IPUs requested must be a power of two"
            )
        return _acquire(ids[0], tilesPerIpu, connectionType)

    tryAcquireAvailableDevice = acquireAvailableDevice

    @checked
    def tryAcquireDeviceById(
        self,
        id: int,
        pattern: SyncPattern = SyncPattern.Full,
        connectionType: DeviceConnectionType = DeviceConnectionType.Always,
    ) -> DeviceInfo | None:
        exists = 0 <= id < SYSTEM_IPUS**2 and id in _hardware_ids(2 ** (id // SYSTEM_IPUS))
        return _acquire(id, 0, connectionType) if exists else None

    def acquireDeviceById(
        self,
        id: int,
        pattern: SyncPattern = SyncPattern.Full,
        connectionType: DeviceConnectionType = DeviceConnectionType.Always,
    ) -> DeviceInfo:
        if (device := self.tryAcquireDeviceById(id, pattern, connectionType)) is None:
            raise popart_exception(f"Failed to acquire device with id '{id}'")
        return device

    @checked
    def enumerateDevices(
        self,
        pattern: SyncPattern = SyncPattern.Full,
        numIpus: int = 1,
        deviceType: DeviceType = DeviceType.Ipu,
        connectionType: DeviceConnectionType = DeviceConnectionType.Always,
        tilesPerIPU: int = 0,
    ) -> list[DeviceInfo]:
        if deviceType is not DeviceType.Ipu:
            return [DeviceInfo(deviceType, numIpus, tilesPerIPU or 4, "ipu2", connectionType)]
        return [_hardware(id, tilesPerIPU, connectionType) for id in _hardware_ids(numIpus)]

    @checked
    def setOnDemandAttachTimeout(self, attachTimeout: int) -> None:
        """Accepted without effect: a device is never busy."""

"""ONNX Runtime's options, providers and switches. Unless one says otherwise, it has no effect."""

import enum

PROVIDER = "CPUExecutionProvider"


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


def _without_effect(*arguments: object, **keywords: object) -> None:
    pass


class _Options:
    logid = ""
    log_severity_level = -1
    log_verbosity_level = 0

    def __init__(self) -> None:
        self._entries: dict[str, str] = {}

    def _add_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def _entry(self, key: str) -> str:
        if key not in self._entries:
            raise RuntimeError(f'there is no configuration entry "{key}"')
        return self._entries[key]


class SessionOptions(_Options):
    intra_op_num_threads = 0
    """Sets the threads, if it is positive."""
    inter_op_num_threads = 0
    graph_optimization_level = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode = ExecutionMode.ORT_SEQUENTIAL
    execution_order = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena = enable_mem_pattern = enable_mem_reuse = use_per_session_threads = True
    enable_profiling = use_deterministic_compute = False
    optimized_model_filepath = ""
    profile_file_prefix = "onnxruntime_profile_"

    add_session_config_entry, get_session_config_entry = _Options._add_entry, _Options._entry
    add_free_dimension_override_by_name = _without_effect
    add_free_dimension_override_by_denotation = _without_effect
    register_custom_ops_library = _without_effect


class RunOptions(_Options):
    terminate = False
    """While it is true, no call with these options starts."""
    only_execute_path_to_fetches = False

    add_run_config_entry, get_run_config_entry = _Options._add_entry, _Options._entry


def get_available_providers() -> list[str]:
    return [PROVIDER]


def get_device() -> str:
    return "CPU"


get_all_providers = get_available_providers
set_default_logger_severity = set_default_logger_verbosity = _without_effect
enable_telemetry_events = disable_telemetry_events = _without_effect
preload_dlls = set_seed = _without_effect

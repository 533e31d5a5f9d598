"""Between ONNX's tensors and declarations, and arrays and ports."""

import math

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from ...support import dtypes
from ...support.dtypes import SMALL, STRING, DType, TensorInfo, bits_of
from ...support.errors import ModelError, ResourceError, UnsupportedError
from ...support.signature import Port, onnx_name
from ...support.stored import bytes_of

MAX_RANK = 32

DATA_FIELDS = (
    *("raw_data", "float_data", "double_data", "int32_data", "int64_data", "uint64_data"),
    *("external_data", "data_location"),
)

_DTYPES: dict[int, DType] = {
    helper.np_dtype_to_tensor_dtype(dtype): dtype for dtype in (*dtypes.DTYPES, *dtypes.STAND_INS)
}
COMPLEX_CODES = TensorProto.COMPLEX64, TensorProto.COMPLEX128
FLOAT_CODES = {code for code, dtype in _DTYPES.items() if dtype in dtypes.FLOATS}
_FIELD_DTYPES = {
    "float_data": dtypes.FLOAT32,
    "double_data": dtypes.FLOAT64,
    "int32_data": dtypes.INT32,
    "int64_data": dtypes.INT64,
    "uint64_data": dtypes.UINT64,
}


def element_type(code: int, what: str) -> DType:
    if code in _DTYPES:
        return _DTYPES[code]
    if code == TensorProto.UNDEFINED or code not in TensorProto.DataType.values():
        raise ModelError(f"{what} has no valid element type (its code is {code})")
    name = TensorProto.DataType.Name(code).lower()
    raise UnsupportedError(f"{what} has the element type {name}, which is not supported")


def describe_tensor(proto: TensorProto) -> str:
    return f'tensor "{proto.name}"' if proto.name else "a tensor"


def is_large(proto: TensorProto) -> bool:
    return math.prod(proto.dims[: MAX_RANK + 1]) > SMALL


def tensor_info(proto: TensorProto) -> TensorInfo:
    what, shape = describe_tensor(proto), tuple(proto.dims)
    if len(shape) > MAX_RANK:
        raise UnsupportedError(f"{what} has {len(shape)} axes; the limit is {MAX_RANK}")
    if min(shape, default=0) < 0 or math.prod(filter(None, shape)) >= 2**59:
        raise ModelError(f"{what} has the impossible shape {list(shape)}")
    return TensorInfo(element_type(proto.data_type, what), shape)


def is_packed(dtype: DType) -> bool:
    """Whether a file has several elements in a byte."""
    return bits_of(dtype) < 8


def length_in_file(info: TensorInfo) -> int:
    return -(-info.size * bits_of(info.dtype) // 8)


def require_length(proto: TensorProto, length: int) -> None:
    if length != (needed := length_in_file(info := tensor_info(proto))):
        raise ModelError(
            f"{describe_tensor(proto)} has {length} bytes of data, but {info} needs {needed}"
        )


def from_bytes(proto: TensorProto, data: bytes | memoryview) -> np.ndarray:
    """The tensor that `proto` declares, as a view of `data` where possible."""
    require_length(proto, len(data))
    dtype, shape = tensor_info(proto)
    if is_packed(dtype):
        return _converted(TensorProto(data_type=proto.data_type, dims=shape, raw_data=bytes(data)))
    if dtype == dtypes.BOOL:
        return (np.frombuffer(data, np.uint8) != 0).reshape(shape)
    return np.frombuffer(data, dtype).reshape(shape)


def read_tensor(proto: TensorProto) -> np.ndarray:
    """The values of a tensor that holds its own data."""
    info = tensor_info(proto)
    if info.dtype == STRING or (info.dtype in dtypes.NARROW and not proto.raw_data):
        return _converted(proto)
    entries = _entries(proto)
    if proto.HasField("raw_data") and (not entries.size or proto.raw_data):
        return from_bytes(proto, proto.raw_data)
    if entries.size != info.size:
        raise ModelError(
            f"{describe_tensor(proto)} has {entries.size} values, but {info} needs {info.size}"
        )
    if info.dtype in dtypes.HALVES:
        return entries.astype(np.uint16).view(info.dtype).reshape(info.shape)
    return entries.astype(info.dtype, copy=False).reshape(info.shape)


def _converted(proto: TensorProto) -> np.ndarray:
    try:
        return numpy_helper.to_array(proto)
    except ValueError as error:
        raise ModelError(f"{describe_tensor(proto)} cannot be read: {error}") from None


def payload_of(array: np.ndarray) -> bytes | memoryview:
    """The elements as a file holds them."""
    return numpy_helper.from_array(array).raw_data if is_packed(array.dtype) else bytes_of(array)


def unpack_narrow(proto: TensorProto, by_popart: bool) -> None:
    """Make standard a tensor whose bytes PopART copied, as they lay, into a wider typed field."""
    if not (proto.int32_data or proto.uint64_data) or proto.data_type not in _DTYPES:
        return
    info, entries = tensor_info(proto), _entries(proto)
    if info.dtype.itemsize == entries.itemsize or info.dtype in dtypes.STAND_INS:
        return
    data = entries.tobytes()
    if info.dtype == dtypes.FLOAT16:
        packed = entries.size == (info.size + 1) // 2
    else:
        packed = by_popart and entries.size == info.size and not any(data[info.nbytes :])
    if packed:
        set_data(proto, data[: info.nbytes])


def _entries(proto: TensorProto) -> np.ndarray:
    field = helper.tensor_dtype_to_field(proto.data_type)
    return np.array(getattr(proto, field), _FIELD_DTYPES[field])


def set_data(proto: TensorProto, data: bytes | memoryview | None) -> None:
    for field in DATA_FIELDS:
        proto.ClearField(field)
    if data is not None:
        proto.raw_data = bytes(data)


def tensor_header(name: str, array: np.ndarray) -> TensorProto:
    code = helper.np_dtype_to_tensor_dtype(array.dtype)
    return TensorProto(name=name, data_type=code, dims=array.shape)


def whole_tensor(name: str, array: np.ndarray) -> TensorProto:
    proto = tensor_header(name, array)
    set_data(proto, payload_of(array))
    return proto


def light_tensor(name: str, array: np.ndarray) -> TensorProto:
    """An initializer of the light model, which holds its values only if they are few."""
    return (whole_tensor if array.size <= SMALL else tensor_header)(name, array)


def densify(header: TensorProto, values: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """A sparse tensor, whose indices are either flat or one row for each value."""
    info, what = tensor_info(header), f"sparse {describe_tensor(header)}"
    try:
        dense = np.zeros(info.size, info.dtype)
    except MemoryError:
        raise ResourceError(f"there is not enough memory for {what}, a {info}") from None
    try:
        rows, shape = (indices.T, info.shape) if indices.ndim == 2 else ([indices], (info.size,))
        if values.shape != indices.shape[:1]:
            raise ValueError
        if values.size:
            dense[np.ravel_multi_index(tuple(rows), shape)] = values
    except (TypeError, ValueError):
        raise ModelError(f"the indices of {what} do not fit its values and shape") from None
    return dense.reshape(info.shape)


def read_port(value: onnx.ValueInfoProto, role: str = "tensor") -> Port:
    what, declared, container = f'{role} "{value.name}"', value.type, "{}"
    if declared.HasField("optional_type"):
        declared, container = declared.optional_type.elem_type, "optional({})"
    if declared.HasField("sequence_type"):
        declared, container = declared.sequence_type.elem_type, container.format("seq({})")
    if declared.HasField("map_type") and container == "seq({})" and role != "input":
        key = onnx_name(element_type(declared.map_type.key_type, what))
        declared, container = declared.map_type.value_type, f"seq(map({key},{{}}))"
    if (kind := declared.WhichOneof("value")) not in (None, "tensor_type"):
        kind = kind.removesuffix("_type").replace("_", " ")
        raise UnsupportedError(f"{what} has the unsupported type {container.format(kind)}")
    tensor = declared.tensor_type
    dtype = element_type(tensor.elem_type, what) if tensor.elem_type else None
    if tensor.elem_type == TensorProto.STRING and role == "input":
        raise UnsupportedError(f"{what} has the element type string, which is not supported")
    has_shape = tensor.HasField("shape") and "seq" not in container
    return Port(
        value.name, dtype, list(map(_size, tensor.shape.dim)) if has_shape else None, container
    )


def _size(dimension: onnx.TensorShapeProto.Dimension) -> int | str | None:
    if dimension.HasField("dim_value"):
        return dimension.dim_value if dimension.dim_value >= 0 else None
    return str(dimension.dim_param) or None


def declare(port: Port) -> onnx.ValueInfoProto:
    if port.dtype is None or port.container != "{}":
        return helper.make_empty_tensor_value_info(port.name)
    code = helper.np_dtype_to_tensor_dtype(port.dtype)
    return helper.make_tensor_value_info(port.name, code, port.shape)

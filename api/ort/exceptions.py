"""The names under which code written for ONNX Runtime catches Benday's errors."""

from ...support.errors import BendayError, InputError, ModelError, UnsupportedError

InvalidArgument = InputError
InvalidGraph = InvalidProtobuf = NoSuchFile = NoModel = ModelError
NotImplemented = UnsupportedError
Fail = RuntimeException = EngineError = EPFail = BendayError

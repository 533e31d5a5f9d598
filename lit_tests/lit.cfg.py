# ruff: noqa: F821  (lit provides `config`)
import atexit
import os
import shutil
import sys
import tempfile

import lit.formats

config.name = "Benday"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir"]
config.test_source_root = os.path.dirname(__file__)
config.test_exec_root = tempfile.mkdtemp(prefix="benday-lit-")
atexit.register(shutil.rmtree, config.test_exec_root, ignore_errors=True)

# benday-opt and filecheck are installed beside the Python that runs lit.
config.environment["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
# They run this checkout, even if another one is installed.
config.environment["PYTHONPATH"] = os.path.dirname(config.test_source_root)

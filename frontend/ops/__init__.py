"""One import rule for each op of the `ai.onnx` domain, in files by family."""

from . import activations as activations
from . import arithmetic as arithmetic
from . import attention as attention
from . import constants as constants
from . import control_flow as control_flow
from . import convolution as convolution
from . import draws as draws
from . import dropout as dropout
from . import gguf as gguf
from . import indexing as indexing
from . import interpolation as interpolation
from . import linear_algebra as linear_algebra
from . import losses as losses
from . import normalization as normalization
from . import packing as packing
from . import pooling as pooling
from . import quantization as quantization
from . import recurrent as recurrent
from . import reductions as reductions
from . import resize as resize
from . import selections as selections
from . import shapes as shapes
from . import spectral as spectral
from . import text as text
from . import updates as updates

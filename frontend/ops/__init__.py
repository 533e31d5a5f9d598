"""One import rule for each op of the `ai.onnx` domain, in files by family."""
from . import activations as activations
from . import arithmetic as arithmetic
from . import constants as constants
from . import indexing as indexing
from . import linear_algebra as linear_algebra
from . import reductions as reductions
from . import shapes as shapes
from . import convolution as convolution
from . import losses as losses
from . import normalization as normalization
from . import pooling as pooling

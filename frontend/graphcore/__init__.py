"""One import rule for each op of the `ai.graphcore` domain, in files by family.

Attributes keep the names that they have in models, so some keywords are in camel case.
"""

from . import collectives as collectives
from . import control as control
from . import ctc as ctc
from . import elementwise as elementwise
from . import indexing as indexing
from . import layers as layers
from . import losses as losses
from . import segments as segments
from . import shapes as shapes
from . import splines as splines

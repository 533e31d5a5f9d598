"""The check that follows every pass in these tests sees what a faulty pass would leave."""

import pytest
from verifying import verify_changes
from xdsl.context import Context
from xdsl.dialects.builtin import TensorType, f32
from xdsl.parser import Parser
from xdsl.rewriter import Rewriter
from xdsl.utils.exceptions import VerifyException

from benday.dialects import graph

SOURCE = """
%x = graph.input id = "x" : tensor<5xf32>
%other = graph.input id = "other" : tensor<7xf32>
%y = graph.add(%x, %x) : tensor<5xf32>
"""


def swap_an_operand(x, other, add):
    add.operands[1] = other.results[0]


def retype_an_operand(x, other, add):
    Rewriter.replace_value_with_new_type(x.results[0], TensorType(f32, [3]))


def drop_a_property(x, other, add):
    del other.properties["id"]


@pytest.mark.parametrize("fault", [swap_an_operand, retype_an_operand, drop_a_property])
def test_an_op_that_was_verified_is_verified_again_once_it_changes(fault):
    context = Context()
    context.load_dialect(graph.Graph)
    verify_changes(module := Parser(context, SOURCE).parse_module())
    fault(*module.ops)
    with pytest.raises(VerifyException):
        verify_changes(module)

"""The most that many cores could speed a model up, counted from its schedules. Nothing is timed.

The bound is the work of one tile alone, over the sum of the busiest tile's work in each kernel.
Work is in multiply-adds, and includes what sharing adds: repeated packing and transforms, padded
register blocks and partial sums. Barriers, memory bandwidth and masks are left out.
"""

import heapq
import math
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import pairwise, product
from typing import NamedTuple

from engines import benday_trainer
from measuring import Effort, Row, Tables
from processes import built, fresh
from workloads import WORKLOADS, Workload
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from benday import Options
from benday.api.compile.compilation import Compilation, collected_afterwards
from benday.api.session.runner import Runner
from benday.dialects import graph, pipeline, tile
from benday.dialects.tile.sweeps import sweeps
from benday.passes.graph.winograd_cost import TRANSFORM_COST
from benday.passes.order import tile_passes
from benday.passes.parts import PACK_COST
from benday.passes.tile.schedule import Schedule
from benday.passes.tile.schedule_loop import LONG_OP_COST, LONG_OPS
from benday.support.assumptions import Example
from benday.support.dims import substituted
from benday.support.dtypes import infos_of
from benday.support.layout import ceil_div, round_up
from benday.support.target import Target

LARGE = (
    *("resnet50", "minilm-b8", "distilgpt2", "vit", "long-encoder", "unet"),
    *("train-cnn", "train-transformer"),
)
TILES = 1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 24, 31, 32, 48, 64, 96, 128
ACCESS_COST = PACK_COST // 2
"""Packing an element is one read and one write."""
SOFTMAX_COST = LONG_OP_COST + 4
"""For each score of attention."""

Value = Callable[[int], int]
"""Gives a size that may be a run-time one its value for the workload's feed."""


class Item(NamedTuple):
    """What a tile claims at a time."""

    work: int
    packing: int = 0
    packs: Hashable = None
    """A tile whose last item packed the same need not do so again."""


def ranges(total: int, ways: int) -> list[range]:
    return [range(*ends) for ends in pairwise(i * total // ways for i in range(ways + 1))]


def blocks(whole: range, size: int, count: int) -> list[range]:
    return [whole[i * size : (i + 1) * size] for i in range(count)]


def busiest(items: Sequence[Item], tiles: int) -> int:
    """Plays `claim` through, for tiles of equal speed: own items first, then others' last ones."""
    queues = [deque(items[i] for i in own) for own in ranges(len(items), tiles)]
    # A tile with no range of its own takes nothing from the others.
    free: list[tuple[int, int, Hashable]] = [(0, i, None) for i in range(tiles) if queues[i]]
    for _ in items:
        time, number, packed = heapq.heappop(free)
        if queues[number]:
            item = queues[number].popleft()
        else:
            item = next(filter(None, queues[number:] + queues[:number])).pop()
        time += item.work + item.packing * (item.packs != packed)
        heapq.heappush(free, (time, number, item.packs))
    return max(time for time, _, _ in free)


def ops_cost(ops: Sequence[Operation]) -> int:
    def cost(op: Operation) -> int:
        if isinstance(op, tile.AccessOp):
            return ACCESS_COST
        return LONG_OP_COST if isinstance(op, graph.Arithmetic) and op.function in LONG_OPS else 1

    return sum(map(cost, ops))


def loop_work(op: tile.LoopOp, value: Value, tiles: int) -> int:
    """Loops do not steal: each tile takes a fixed range of the steps down to the split axis."""
    schedule, sizes = op.schedule, list(map(value, op.layouts[0].shape))
    split, vector, outer = (
        schedule.split_axis,
        schedule.vector_axis,
        len(sizes) - len(op.inner.data),
    )
    steps = [ceil_div(n, schedule.lanes if i == vector else 1) for i, n in enumerate(sizes)]
    shared = math.prod(steps[axis] for axis in op.shared_axes)
    share = ceil_div(shared, tiles) / shared
    once = sum(ops_cost(x.before) for x in sweeps(op))
    each = sum(ops_cost([*x.reread, *x.during, *x.reductions]) for x in sweeps(op))
    rows, inner = math.prod(sizes[:outer]), math.prod(sizes[outer:])
    if split < outer:
        return round(share * rows * (once + inner * each))
    exchange = tiles * len(op.reductions) * ACCESS_COST  # Each tile adds up all partial results.
    return round(rows * (once + share * inner * each + exchange))


def contraction_items(op: tile.ContractOp, value: Value) -> Iterator[Item]:
    schedule, axes, sizes = op.schedule, op.axes.data, list(map(value, op.layouts[0].shape))
    column = axes.batch + axes.rows
    m, n, k = math.prod(sizes[axes.batch : column]), sizes[column], math.prod(sizes[column + 1 :])
    line = math.prod(sizes[column - schedule.line_axes : column])
    strips = m // line * ceil_div(line, schedule.rows)
    totals = math.prod(sizes[: axes.batch]), strips, ceil_div(n, schedule.columns)
    parts = list(map(value, schedule.parts))
    most_batches, most_strips, most_panels = map(ceil_div, totals, parts)
    tall = value(schedule.row_block) // schedule.rows
    wide = value(schedule.column_block) // schedule.columns
    cuts_depth = schedule.depth_block != op.layouts[0].shape[column + 1]
    epilogue = ops_cost(list(op.body.ops))
    for part, (batches, own_strips, own_panels) in enumerate(product(*map(ranges, totals, parts))):
        for batch, panels, block in product(
            range(most_batches),
            blocks(own_panels, wide, ceil_div(most_panels, wide)),
            blocks(own_strips, tall, ceil_div(most_strips, tall)),
        ):
            if batch >= len(batches) or not panels:
                yield Item(0)
                continue
            rows = len(block) * m / strips
            columns = min(panels.stop * schedule.columns, n) - panels.start * schedule.columns
            work = rows * (round_up(columns, schedule.lanes) * k + columns * epilogue)
            work += rows * k * PACK_COST * schedule.pack_lhs
            packing = columns * k * PACK_COST * schedule.pack_rhs
            if cuts_depth:
                yield Item(round(work) + packing * bool(block))
            else:
                yield Item(round(work), packing, (part, batch, panels.start))


def winograd_items(op: tile.WinogradOp, value: Value) -> Iterator[Item]:
    schedule, (panels, points, channels, panel) = op.schedule, op.layouts[1].shape
    total, columns = value(math.prod(op.grid)), panels // schedule.column_parts * panel
    finish = points * TRANSFORM_COST + op.side.data**2 * ops_cost(list(op.body.ops))
    count = ceil_div(ceil_div(total, schedule.patch_parts), schedule.patch_block)
    for part, _ in product(ranges(total, schedule.patch_parts), range(schedule.column_parts)):
        for patches in map(len, blocks(part, schedule.patch_block, count)):
            products = round_up(patches, schedule.rows) * points * channels * columns
            yield Item(products + patches * (points * channels * TRANSFORM_COST + columns * finish))


def winograd_gradient_items(op: tile.WinogradGradientOp, value: Value) -> Iterator[Item]:
    parts, panels, points, rows, panel = op.layouts[2].shape
    columns = panels // op.schedule.column_parts * panel
    each = points * (rows * columns + (rows + columns) * TRANSFORM_COST)
    for part in ranges(value(math.prod(op.grid)), parts):
        item = Item(len(part) * each + points * rows * columns * ACCESS_COST)
        yield from [item] * op.schedule.column_parts


def attention_items(op: tile.AttentionOp, value: Value) -> Iterator[Item]:
    (m, d, n, e), schedule = map(value, op.sizes), op.schedule
    block = value(schedule.query_block)
    heights = [len(x) for x in blocks(range(m), block, ceil_div(m, block))]
    rows = [round_up(height, schedule.rows) for height in heights]
    for head in range(value(math.prod(op.layouts[0].shape[:-2]))):
        if op.backward.data:
            products = sum(rows) * n * (3 * d + 2 * e + 2 * SOFTMAX_COST)
            yield Item(products + n * (3 * d + 2 * e) * PACK_COST)
        else:
            packing = n * (d + e) * PACK_COST
            yield from (Item(x * n * (d + e + SOFTMAX_COST), packing, head) for x in rows)


ITEMS = {
    tile.ContractOp: contraction_items,
    tile.WinogradOp: winograd_items,
    tile.WinogradGradientOp: winograd_gradient_items,
    tile.AttentionOp: attention_items,
}


def kernel_work(op: tile.KernelOp, value: Value, tiles: int) -> int:
    """That of the busiest tile."""
    tiles = tiles if op.parallel.data else 1
    if isinstance(op, tile.LoopOp):
        return loop_work(op, value, tiles)
    return busiest(list(ITEMS[type(op)](op, value)), tiles)


def kernels(module: ModuleOp) -> Iterator[tile.KernelOp]:
    """Those that run in each call. The workloads have neither loops nor branches around them."""
    for op in module.ops:
        if isinstance(op, tile.KernelOp):
            yield op
        elif not isinstance(op, pipeline.PrepareOp):
            assert not any(isinstance(x, tile.KernelOp) for x in op.walk()), op.name


def scheduled(module: ModuleOp, target: Target, tiles: int) -> ModuleOp:
    module = module.clone()
    for rewrite in tile_passes(target, tiles):
        rewrite.apply(Context(), module)
        if isinstance(rewrite, Schedule):
            break
    return module


def lowered(workload: Workload) -> tuple[Compilation, Value]:
    """The program that a session would compile for the workload, with its run-time sizes."""
    feed = infos_of(workload.feed())
    if workload.optimizer:
        trainer = benday_trainer(workload, 1)._trainer
        spec = trainer.step_spec(feed, trainer.batcher.split(feed))
    else:
        spec = Runner.for_inference(workload.path, Options(threads=1)).fetching(feed)
    sizes = spec.sizes_of(feed)
    return Compilation(spec, Example(sizes)), lambda size: substituted(size, sizes)


def bounds(workload: Workload) -> list[float]:
    compilation, value = lowered(workload)
    module, target = compilation.pipeline(), compilation.spec.target

    def work(tiles: int) -> int:
        with collected_afterwards():
            found = kernels(scheduled(module, target, tiles))
            return sum(kernel_work(op, value, tiles) for op in found)

    totals = list(map(work, TILES))
    return [totals[0] / total for total in totals]


def measure(effort: Effort) -> Tables:
    """The counts are exact, so they take no more than one round."""
    columns = {name: fresh("many_cores.bounds", built(WORKLOADS[name])) for name in LARGE}
    rows: list[Row] = [
        {"Tiles": tiles} | {name: column[i] for name, column in columns.items()}
        for i, tiles in enumerate(TILES)
    ]
    return {"The most that the schedules let many cores gain": rows}

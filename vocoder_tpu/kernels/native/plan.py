"""Choosing the Winograd tile, and the size of an item of work."""

from vocoder_tpu.base.arrays import ceil_div
from vocoder_tpu.kernels.native.butterflies import TILES, TOOM_COOK_TAPS
from vocoder_tpu.kernels.native.kernel import PACKED_INPUTS, Plan
from vocoder_tpu.kernels.native.products import BLOCK_ROWS
from vocoder_tpu.kernels.native.simd import LANES
from vocoder_tpu.kernels.sweep import Sweep
from vocoder_tpu.kernels.winograd_matrices import LONGEST_TOOM_COOK, count_products

# Costs are in the time of a multiply-add, and fitted to timings of the models' layers.
PACKING = 30  # Writing and fetching a packed weight.
FETCHING = 15  # Only fetching one, taken to be half of that.
BUTTERFLY = 5  # Taking one channel to or from one product.
ITEM_FLOATS = 100_000  # An item's scratch space should fit a core's second-level cache.
LEAST_ROWS = 24  # Each item reads the whole kernel, so it needs a few blocks of rows.
STAGGER = 3 * LANES  # Steps that are powers of two would crowd into a few sets of the cache.


def round_up(size: int, unit: int) -> int:
    return ceil_div(size, unit) * unit


def tiles_for(taps: int) -> list[int]:
    """0 stands for the direct form."""
    fourier = [tile for tile in TILES if tile > max(taps, LONGEST_TOOM_COOK)]
    return [0, LONGEST_TOOM_COOK, *fourier] if taps == TOOM_COOK_TAPS else [0, *fourier]


def make_plan(sweep: Sweep, batch: int, inputs: int, features: int, tile: int) -> Plan:
    width, phases = round_up(features, LANES), sweep.dilation if tile else 1
    products = count_products(tile)
    run = (tile - sweep.taps + 1) * phases if tile else 1
    runs, widest = ceil_div(sweep.outputs, run), max(inputs, width)
    # A row of the direct form is in cache as input and as output, each also in scratch space.
    most_rows = max(ITEM_FLOATS // ((products + tile if tile else 4) * widest), LEAST_ROWS)
    parts = round_up(ceil_div(runs * phases, most_rows), 2)  # Even, for two cores to share.
    item_runs = round_up(ceil_div(runs, parts) * phases, BLOCK_ROWS) // phases
    packers = ceil_div(inputs, PACKED_INPUTS) if tile else 0
    span = max(tile, sweep.taps) * sweep.dilation
    positions = round_up((item_runs * run + span) * widest + LANES, LANES)
    slot = round_up(item_runs * phases * widest, 2 * LANES) + STAGGER
    return Plan(
        length=sweep.length,
        before=sweep.padding[0],
        outputs=sweep.outputs,
        skip_length=0,
        inputs=inputs,
        features=features,
        width=width,
        taps=sweep.taps,
        dilation=sweep.dilation,
        tile=tile,
        products=products,
        run=run,
        item_outputs=item_runs * run,
        packers=packers,
        items=packers + batch * ceil_div(runs, item_runs),
        packed_step=inputs * width + STAGGER,
        positions=positions,
        slot=slot,
        scratch=positions + slot * (products + 1),
    )


def cost(p: Plan, batch: int) -> float:
    if not p.tile:
        return p.taps * p.inputs * p.width * (batch * p.outputs + FETCHING)
    weights = p.products * p.inputs * p.width
    whole, rest = divmod(p.outputs, p.item_outputs)
    rows = [round_up(ceil_div(n, p.run) * p.dilation, BLOCK_ROWS) for n in (p.item_outputs, rest)]
    each_row = weights + BUTTERFLY * p.products * (p.inputs + p.width)
    return batch * (whole * rows[0] + rows[1]) * each_row + weights * (p.taps + PACKING)


def best_plan(sweep: Sweep, batch: int, inputs: int, features: int) -> Plan:
    plans = (make_plan(sweep, batch, inputs, features, tile) for tile in tiles_for(sweep.taps))
    return min(plans, key=lambda plan: cost(plan, batch))

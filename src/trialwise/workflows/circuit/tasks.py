"""The working-memory tasks: their sequences, input encodings and training schedules."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from string import ascii_uppercase
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from trialwise.base.arrays import Floats, Ints
from trialwise.base.errors import InputError
from trialwise.base.text import format_list

IMAGE_SIZE = 24
# The stimulus at an empty step or position, and the target at a step without a response.
BLANK_CODE = -1
RECALL_CUE = "?"
LIST_LENGTH, UPDATE_COUNTS, BLANK_STEP_COUNT = 8, (0, 2, 4, 6), 2
CONSONANT_ORDERS = {"same": (0, 1, 2, 3), "ends": (2, 3, 0, 1), "middle": (0, 2, 1, 3)}
MIN_SPAN, MAX_SPAN = 2, 20
HELD_OUT_PROPORTION = 0.3

_AX_SYMBOLS, _AX_LENGTH = "12ABXY3CZ", 20
_DIGITS, _LETTER_COUNT = "123456789", 26
_CONSONANTS, _ORDER_CUES = "BDGNQRT", "=<>"


class Sequences(NamedTuple):
    """A batch of sequences.

    Attributes
    ----------
    stimuli : ndarray of shape (sequences, steps, positions)
        Indices of the task's symbols.
    targets : ndarray of shape (sequences, steps)
        Indices of the task's actions.
    variants : ndarray of shape (sequences,)
        Indices of the task's variants.
    """

    stimuli: Ints
    targets: Ints
    variants: Ints

    @property
    def response_steps(self) -> Ints:
        """The steps that require a response, which are the same in every sequence."""
        return np.flatnonzero(self.targets[0] != BLANK_CODE)

    def select_rows(self, indices: Ints) -> "Sequences":
        return Sequences(*(part[indices] for part in self))


# The arguments are the random generator, the sequence count and whether to draw held-out sequences.
type SequenceGenerator = Callable[[np.random.Generator, int, bool], Sequences]


@dataclass(frozen=True)
class TrainingSchedule:
    """A task's training defaults. The first four fields are overridden by the same keys of ``[circuit]``."""

    epochs: int
    sequences: int
    fresh: bool
    learning_rate: float
    test_sequence_count: int = 480
    evaluation_count: int = 10


@dataclass(frozen=True)
class CircuitTask:
    """One network's task. ``unit_count`` is per striatal pool, and ``loop_unit_count`` per STN and GPe."""

    variants: tuple[str, ...]
    symbols: str
    action_count: int
    unit_count: int
    loop_unit_count: int
    schedule: TrainingSchedule
    generator: SequenceGenerator
    rare_action: int | None = None

    def generate_test_set(self, seed: int) -> Sequences:
        return self.generator(np.random.default_rng([seed, 1]), self.schedule.test_sequence_count, True)


def _render_symbol(symbol: str, font: ImageFont.FreeTypeFont) -> Floats:
    image = Image.new("L", (IMAGE_SIZE, IMAGE_SIZE))
    ImageDraw.Draw(image).text((IMAGE_SIZE / 2, IMAGE_SIZE / 2), symbol, fill=255, font=font, anchor="mm")
    return np.asarray(image, dtype=float).ravel()


def encode_symbols(symbols: str, encoding: str) -> Floats:
    """Return one unit-norm row per symbol: a one-hot vector, or a white-on-black image."""
    if encoding == "one-hot":
        return np.eye(len(symbols))
    # Imported here, so that workers import matplotlib only if they need its font.
    from matplotlib.font_manager import findfont

    font = ImageFont.truetype(findfont("DejaVu Sans"), 22)
    images = np.array([_render_symbol(symbol, font) for symbol in symbols])
    return np.asarray(images / np.linalg.norm(images, axis=1, keepdims=True))


def is_held_out(items: Ints) -> NDArray[np.bool_]:
    """Partition rows by a fixed hash, so that no test sequence can occur in training."""
    hashes = np.zeros(len(items), dtype=np.uint64)
    for column in (items + 2).astype(np.uint64).T:
        hashes = (hashes ^ column) * np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> np.uint64(29)
    return np.asarray(hashes / 2.0**64 < HELD_OUT_PROPORTION)


def _sample_partition(propose_items: Callable[[int], Ints], count: int, held_out: bool) -> Ints:
    """Rejection-sample ``count`` rows from the held-out partition or the training partition."""
    accepted = propose_items(0)
    while len(accepted) < count:
        items = propose_items(2 * (count - len(accepted)) + 16)
        accepted = np.concatenate([accepted, items[is_held_out(items) == held_out]])
    return accepted[:count]


def _sample_distinct(rng: np.random.Generator, symbol_count: int, length: int, count: int) -> Ints:
    return rng.random((count, symbol_count)).argsort(axis=1)[:, :length]


def _build_sequences(stimuli: Ints, targets: Ints, variants: Ints | int = 0) -> Sequences:
    return Sequences(stimuli[..., None], targets, np.zeros(len(stimuli), dtype=int) + variants)


def compute_ax_targets(items: Ints) -> Ints:
    """Return 1 (Right) for X after A in context 1 and for Y after B in context 2, and 0 otherwise."""
    one, two, a, b, x, y = range(6)
    context = previous = np.full(len(items), BLANK_CODE)
    targets = np.zeros_like(items)
    for step, item in enumerate(items.T):
        targets[:, step] = (context == one) & (previous == a) & (item == x)
        targets[:, step] |= (context == two) & (previous == b) & (item == y)
        context = np.where(item <= two, item, context)
        previous = np.where(item <= y, item, previous)
    return targets


def _sample_ax_items(rng: np.random.Generator, count: int) -> Ints:
    """Repeat a digit followed by one to four pairs, with a distractor at about every fifth step."""
    digit, remaining_pairs = np.zeros(count, dtype=int), np.zeros(count, dtype=int)
    pending = np.full(count, BLANK_CODE)
    items = np.empty((count, _AX_LENGTH), dtype=int)
    for step in range(_AX_LENGTH):
        is_distractor = (rng.random(count) < 0.2) & (step > 0)
        ends_pair = ~is_distractor & (pending != BLANK_CODE)
        is_digit = ~is_distractor & ~ends_pair & (remaining_pairs == 0)
        starts_pair = ~(is_distractor | ends_pair | is_digit)
        digit = np.where(is_digit, rng.integers(2, size=count), digit)
        first, second = rng.integers(2, size=(2, count))
        choices = [6 + rng.integers(3, size=count), pending, digit]
        items[:, step] = np.select([is_distractor, ends_pair, is_digit], choices, 2 + first)
        pending = np.select([starts_pair, ends_pair], [4 + second, BLANK_CODE], pending)
        remaining_pairs = np.where(is_digit, rng.integers(1, 5, size=count), remaining_pairs - starts_pair)
    return items


def _generate_ax(rng: np.random.Generator, count: int, held_out: bool) -> Sequences:
    items = _sample_partition(lambda n: _sample_ax_items(rng, n), count, held_out)
    return _build_sequences(items, compute_ax_targets(items))


def build_recall_sequences(items: Ints, targets: Ints, cue: int, variants: Ints | int = 0) -> Sequences:
    """Present the items one at a time, followed by one cue per target."""
    stimuli = np.hstack([items, np.full_like(targets, cue)])
    return _build_sequences(stimuli, np.hstack([np.full_like(items, BLANK_CODE), targets]), variants)


def _generate_digits(length: int, rng: np.random.Generator, count: int, held_out: bool) -> Sequences:
    items = _sample_partition(lambda n: rng.integers(len(_DIGITS), size=(n, length)), count, held_out)
    return build_recall_sequences(items, items, len(_DIGITS))


def _generate_letters(is_sorted: bool, rng: np.random.Generator, count: int, held_out: bool) -> Sequences:
    items = _sample_partition(lambda n: _sample_distinct(rng, _LETTER_COUNT, LIST_LENGTH, n), count, held_out)
    return build_recall_sequences(items, np.sort(items) if is_sorted else items, _LETTER_COUNT)


def build_updating_sequences(items: Ints, variants: Ints) -> Sequences:
    """Left-pad shorter lists with blank steps, so that the network cannot predict the end of a list."""
    padding = max(UPDATE_COUNTS) - np.array(UPDATE_COUNTS)[variants]
    stimuli = np.where(np.arange(items.shape[1]) < padding[:, None], BLANK_CODE, items)
    return build_recall_sequences(stimuli, items[:, -LIST_LENGTH:], _LETTER_COUNT, variants)


def _generate_updating(rng: np.random.Generator, count: int, held_out: bool) -> Sequences:
    items = _sample_partition(lambda n: _sample_distinct(rng, _LETTER_COUNT, LIST_LENGTH, n), count, held_out)
    order = rng.random((count, _LETTER_COUNT))
    np.put_along_axis(order, items, 2, axis=1)
    prefix = order.argsort(axis=1)[:, : max(UPDATE_COUNTS)]
    return build_updating_sequences(np.hstack([prefix, items]), np.arange(count) % len(UPDATE_COUNTS))


def build_consonant_sequences(items: Ints, cued_order: Ints, foil_order: Ints, target: Ints) -> Sequences:
    """Both orders index ``CONSONANT_ORDERS``, and ``target`` is the index of the correct candidate."""
    orders, rows = np.array(list(CONSONANT_ORDERS.values())), np.arange(len(items))
    stimuli = np.full((len(items), 4 + BLANK_STEP_COUNT + 3, 5), BLANK_CODE)
    stimuli[:, :4, 0], stimuli[:, -3, 0] = items, len(_CONSONANTS) + cued_order
    stimuli[rows, target - 2, 1:] = items[rows[:, None], orders[cued_order]]
    stimuli[rows, -1 - target, 1:] = items[rows[:, None], orders[foil_order]]
    targets = np.full(stimuli.shape[:2], BLANK_CODE)
    targets[:, -1] = target
    return Sequences(stimuli, targets, cued_order)


def _generate_consonants(rng: np.random.Generator, count: int, held_out: bool) -> Sequences:
    items = _sample_partition(lambda n: _sample_distinct(rng, len(_CONSONANTS), 4, n), count, held_out)
    cued_order = np.arange(count) % len(CONSONANT_ORDERS)
    foil_order = (cued_order + rng.integers(1, len(CONSONANT_ORDERS), size=count)) % len(CONSONANT_ORDERS)
    return build_consonant_sequences(items, cued_order, foil_order, rng.integers(2, size=count))


def _build_letter_task(variants: tuple[str, ...], generator: SequenceGenerator) -> CircuitTask:
    schedule = TrainingSchedule(200, 160, True, 0.001)
    return CircuitTask(variants, ascii_uppercase + RECALL_CUE, _LETTER_COUNT, 400, 100, schedule, generator)


def build_digit_span_task(length: int) -> CircuitTask:
    schedule = TrainingSchedule(50, 32, False, 0.003, evaluation_count=2)
    generator = partial(_generate_digits, length)
    return CircuitTask(("digit span",), _DIGITS + RECALL_CUE, 9, 200, 50, schedule, generator)


# The task of each kind of network. Digit span starts at the minimum length.
TASKS_BY_KIND = {
    "1ax2by": CircuitTask(
        ("all",), _AX_SYMBOLS, 2, 20, 20, TrainingSchedule(50, 1302, False, 0.01, 558, 50), _generate_ax, 1
    ),
    "digit-span": build_digit_span_task(MIN_SPAN),
    "direct": _build_letter_task(("direct",), partial(_generate_letters, False)),
    "alphabetical": _build_letter_task(("alphabetical",), partial(_generate_letters, True)),
    "updating": _build_letter_task(tuple(f"{n} updates" for n in UPDATE_COUNTS), _generate_updating),
    "consonants": CircuitTask(
        variants=tuple(CONSONANT_ORDERS),
        symbols=_CONSONANTS + _ORDER_CUES,
        action_count=2,
        unit_count=200,
        loop_unit_count=50,
        schedule=TrainingSchedule(200, 160, True, 0.003),
        generator=_generate_consonants,
    ),
}
KINDS_BY_TASK: dict[str, tuple[str, ...]] = {name: (name,) for name in TASKS_BY_KIND if name != "direct"}
KINDS_BY_TASK["alphabetical"] = ("direct", "alphabetical")


def parse_task_name(name: str) -> str:
    key = name.strip().lower().replace("_", "-").replace(" ", "-")
    if key not in KINDS_BY_TASK:
        raise InputError(f"There is no task {name!r}. Choose from {format_list(KINDS_BY_TASK)}.")
    return key


def get_task_name(kind: str) -> str:
    return next(name for name, kinds in KINDS_BY_TASK.items() if kind in kinds)

"""Notice broken results without a reference or labels, and name the likely cause.

A trained model's logits have a structure that each usual fault destroys: its best start is at the beginning of a word,
never in the padding, and not after its best end. The checks look at an even sample of the rows.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bridge.errors import argument, warn
from bridge.exports.results import BFLOAT16
from bridge.ragged import Array

from ..batching.rows import Rows
from ..evaluation.decoding import LogitBlock
from ..evaluation.model_outputs import split_sides
from ..normalization import is_word_character
from .logits import LogitFiles, ResultBlock

_SAMPLED_VALUES = 1 << 18
_LEAST_SAMPLED_ROWS = 64
# With fewer cases than this, right results could look wrong by chance.
_LEAST_EVIDENCE = 4
# Counts this many standard deviations apart are rare even in random logits, and a trained model leans the other way.
_SIGNIFICANT = 2
# Read as float16, every bfloat16 from 0.00003 to 56 falls in this range.
_MISREAD_BFLOAT16 = (0.5, 3.2)
# No answer begins with one of these.
_NEVER_FIRST = ",.;:)]?!，。、；：）？！"


def checked(logits: LogitFiles) -> Iterator[LogitBlock]:
    """Yield a run's logits, and after the last block warn of the likeliest fault, if there is one."""
    rows = logits.export.rows
    step = max(len(rows) // max(_SAMPLED_VALUES // rows.length, _LEAST_SAMPLED_ROWS), 1)
    sample, seen, repeated, passed = [], dict[int, str](), 0, 0
    for block in logits.blocks("Scoring"):
        repeated += _count_repeats(block, seen)
        picks = np.arange(-passed % step, len(block.rows), step)
        if len(picks):
            sample.append((block.rows[picks], block.start[picks], block.end[picks]))
        passed += len(block.rows)
        yield block.rows, block.start, block.end
    if repeated:
        fault: str | None = (
            f"{repeated:,} of {logits.export.folder.batches:,} batches repeat another's logits, though their inputs "
            "differ; check that the runner feeds each file, and does not save one buffer each time"
        )
    else:
        fault = _fault(logits, _Sample(rows, sample), block)
    if fault:
        warn(f"{logits.files.folder}: {fault}")


def _count_repeats(block: ResultBlock, seen: dict[int, str]) -> int:
    """Count the batches whose logits an earlier batch gave for other inputs."""
    size, repeats = block.source.bucket.batch_size, 0
    ids = min(block.source.bucket.model_inputs, key=lambda entry: entry["column"] != "input_ids")
    for at, batch in enumerate(block.batches):
        start, inputs = block.start[at * size : (at + 1) * size], block.source.bucket.checksum(ids, batch)
        # Blank or one-hot logits may well repeat.
        repeats += seen.setdefault(hash(start.tobytes()), inputs) != inputs and len(np.unique(start)) > 8
    return repeats


@dataclass(frozen=True)
class _Sample:
    """Some rows' logits, seen window by window."""

    rows: Rows
    blocks: list[LogitBlock]

    @cached_property
    def _windows(self) -> tuple[Array, Array, Array, Array, Array]:
        """Each window's number, its real tokens, its start and end logits, and the column of its first token."""
        parts = []
        for numbers, start, end in self.blocks:
            length = start.shape[1]
            place = self.rows.placement(numbers, length)
            offsets = np.arange(self.rows.length) - place.column[:, None]
            real = (offsets >= 0) & (offsets < place.length[:, None])
            sides = np.full((2, *real.shape), -np.inf, np.float32)
            sides[..., :length] = start[place.row], end[place.row]
            # In a packed row, what lies around a window is other windows, not padding.
            sides = np.where(real, sides, -np.inf) if self.rows.windows_per_row else sides
            parts.append((place.windows, real, *sides, place.column))
        windows, real, start, end, column = map(np.concatenate, zip(*parts, strict=True))
        return windows, real, start, end, column

    def __len__(self) -> int:
        return len(self._windows[0])

    def values(self) -> tuple[Array, Array]:
        """Give the start logits and the end logits of all the real tokens."""
        _, real, start, end, _ = self._windows
        return start[real], end[real]

    def flat(self) -> tuple[Array, Array]:
        """Whether each window's start logits, and its end logits, are the same for all its tokens."""
        _, real, *sides, _ = self._windows
        start, end = (
            side.max(1, where=real, initial=-np.inf) == side.min(1, where=real, initial=np.inf) for side in sides
        )
        return start, end

    def start_end_orders(self) -> tuple[int, int]:
        """Count the windows whose best start is before their best end, and those where it is after."""
        _, real, *sides, _ = self._windows
        start, end = (np.where(real, side, -np.inf).argmax(axis=1) for side in sides)
        return int(np.count_nonzero(start < end)), int(np.count_nonzero(start > end))

    def misplaced(self, shift: int = 0) -> int:
        """Count the windows whose best start is in padding, within a word or on punctuation.

        With a shift, each window is given another window's best start, which shows the count that chance would give.
        """
        windows, real, start, _, column = self._windows
        features, columns = self.rows.features, self.rows.features.columns
        best = np.roll(start.argmax(axis=1) - column, shift)
        count = int(np.count_nonzero((best < 0) | (best >= real.sum(axis=1))))
        token = best - features.landmarks(windows)[0]
        inside = (token > 0) & (token < columns["window_length"][windows])
        characters = columns["context_spans"][(features.first_tokens(windows) + token)[inside], 0]
        contexts = columns["context"][columns["window_question"][windows[inside]]].tolist()
        texts = {context: features.ragged("context_text").text(context) for context in set(contexts)}
        for context, at in zip(contexts, characters.tolist(), strict=True):
            pair = texts[context][max(at - 1, 0) : at + 1]
            is_in_word = pair.isalpha() and all(map(is_word_character, pair))
            count += len(pair) == 2 and (pair[1] in _NEVER_FIRST or is_in_word)
        return count

    def reshaped(self, transposed: bool) -> _Sample:
        """Give the sample as it would be if the one output were read in the other shape."""
        blocks = []
        for numbers, *sides in self.blocks:
            stored = np.stack(sides, axis=1 if transposed else 2)
            start, end = split_sides(stored, not transposed)
            blocks.append((numbers, start, end))
        return replace(self, blocks=blocks)


def _fault(logits: LogitFiles, sample: _Sample, block: ResultBlock) -> str | None:
    """Give the first fault that fits, since one fault often shows the later ones' signs too."""
    checked_windows = f"of {len(sample):,} windows checked"
    flat_start, flat_end = sample.flat()
    if 2 * flat_start.sum() > len(sample):
        return None  # `window_spans` warns of these.
    if block.source.dtype == "float16" and _is_bfloat16(np.concatenate(sample.values())):
        return f"the logits look like bfloat16 that was read as float16; pass {argument('dtype', BFLOAT16)}"
    if blank := np.count_nonzero(flat_end & ~flat_start):
        return (
            f"the end logits are the same for every token in {blank:,} {checked_windows}; "
            "check that the runner fills and saves the second output"
        )
    if len(sample) >= _LEAST_EVIDENCE and np.array_equal(*sample.values()):
        return "the end logits are a copy of the start logits; check that the runner saves each output, not one twice"

    misplaced = sample.misplaced()
    are_many = misplaced >= max(_LEAST_EVIDENCE, 0.03 * len(sample))
    looks_random = are_many and 2 * misplaced >= sample.misplaced(shift=len(sample) // 2)
    if looks_random and len(logits.outputs) == 1 and 4 * sample.reshaped(block.transposed).misplaced() <= misplaced:
        shape, advice = ("(B, L, 2)", "leave out") if block.transposed else ("(B, 2, L)", "pass")
        return f"the output seems to have the shape {shape}; {advice} {argument('transposed', True)}"
    before, after = sample.start_end_orders()
    if after > 2 * before and after - before >= _SIGNIFICANT * math.sqrt(after + before):
        return (
            f"start and end seem to be swapped, as the best start is after the best end in {after:,} "
            f"{checked_windows}; unless the model is barely trained, {_how_to_swap(logits)}"
        )
    if looks_random:
        return (
            f"the logits do not follow the rows, as the best start is in padding or within a word in {misplaced:,} "
            f"{checked_windows}; the batches may be out of order or from another export, or the model untrained or "
            "fed its inputs in another order"
        )
    return None


def _how_to_swap(logits: LogitFiles) -> str:
    if len(logits.outputs) == 2:
        return f"pass {argument('outputs', list(logits.outputs[::-1]))}"
    if logits.files.outputs == 1:
        return f"pass {argument('outputs', [0, 1] if logits.end_first else [1, 0])}"
    # Beside other outputs, two numbers name two outputs, and not the halves of one.
    return f"make output {logits.outputs[0]} of the model give the start logits first"


def _is_bfloat16(values: Array) -> bool:
    """Logits of both signs pass through zero, but misread ones keep clear of it, and of large values too."""
    least, most = _MISREAD_BFLOAT16
    within = (np.abs(values) >= least) & (np.abs(values) <= most)
    both_signs = values.min() < 0 < values.max()
    return bool(both_signs and within.mean() >= 0.999 and len(np.unique(values)) > 32)

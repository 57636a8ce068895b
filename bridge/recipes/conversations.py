"""Read conversations, as the fine-tuning tools write them, into one form, and find which replies are to be learned."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from ..errors import DataError, suggest
from .rendering import Record, number_of, text_of

_CALL = "function_call"
_ROLES = {
    **{role: role for role in ("system", "developer", "user", "assistant", "tool", "ipython", _CALL)},
    "human": "user",
    "tool_call": _CALL,
    **dict.fromkeys(("gpt", "chatgpt", "bing", "bard", "bot", "model"), "assistant"),
    **dict.fromkeys(("observation", "function", "function_response", "tool_response"), "tool"),
}
_ROLE_KEYS = ("from", "role")
# Some data saves a question and its reply as one object, with a key for each speaker.
_PAIR_KEYS = ("system", "human", "user", "assistant", "gpt", "bot")
_CONTENT_KEYS = ("value", "content", "parts")
REASONING_KEYS = ("reasoning_content", "reasoning", "thinking")
# Each tool has its own name for how much a turn counts in the loss. torchtune's `masked` says the opposite.
_WEIGHT_KEYS = ("weight", "loss_weight", "loss", "loss_scale", "loss_mask", "step_loss_mask", "train", "training")
_PARTIAL_WEIGHT_KEYS = ("train_detail", "training_detail")
_READ_KEYS = {*_ROLE_KEYS, *_CONTENT_KEYS, *REASONING_KEYS, "tool_calls", _CALL}
_TURNS_AS_TEXT = re.compile(r"""\s*\[\s*\{\s*["'](role|content|from|value|human|user)["']\s*:""")
THINK_END = "</think>"
VERDICT_FIELDS = ("label", "kto_tag", "weight", "chosen", "rejected")
"""The columns with which preference data marks a reply as good or bad."""


@dataclass
class Turn:
    """One message of a conversation."""

    role: str
    content: str
    reasoning: str = ""
    has_structured_reasoning: bool = False
    """Whether it came with reasoning that is not text, which no template is given."""
    calls: list[dict[str, Any]] = field(default_factory=list)
    weight: float | None = None
    """How much the data wants it to count in the loss, or None where the data does not say."""
    others: dict[str, Any] = field(default_factory=dict)
    """The remaining keys, such as `name`, which a chat template may read."""


def holds_turns(value: Any) -> bool:
    """Whether a field holds turns and not plain text. A CSV file has them as the text of a list."""
    return isinstance(value, list | dict) or (isinstance(value, str) and bool(_TURNS_AS_TEXT.match(value)))


def list_or_object(value: Any, name: str, kind: type = list) -> Any:
    """A list or an object, which may have been saved as JSON text."""
    wanted = "a list" if kind is list else "an object"
    if isinstance(value, str):
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            raise DataError(f"its {name!r} is text that is not JSON; it must be {wanted}") from None
    if not isinstance(value, kind):
        raise DataError(f"its {name!r} must be {wanted}, not {'null' if value is None else type(value).__name__}")
    return value


def read_turns(value: Any, name: str, *, calls_as_text: bool) -> list[Turn]:
    """Read a list of turns, or a lone one. With `calls_as_text`, a `function_call` turn keeps its text as written."""
    turns: list[Turn] = []
    entries = [value] if isinstance(value, dict) else list_or_object(value, name)
    for entry in chain.from_iterable(map(_unpaired, entries)):
        turn = _read_turn(entry)
        if turn.role == _CALL:
            turn.role = "assistant"
            if not calls_as_text:
                _move_calls_out_of_content(turn)
            last = turns[-1] if turns else None
            # ms-swift writes each call of one reply as a turn of its own.
            if last and turn.calls and (last.role, last.weight, "") == (turn.role, turn.weight, turn.content):
                last.calls, last.reasoning = last.calls + turn.calls, last.reasoning + turn.reasoning
                continue
        turns.append(turn)
    return turns


def _unpaired(entry: Any) -> list[Any]:
    """Split `{human, assistant}` into two turns. Its other keys, such as a weight, go with the reply."""
    if not isinstance(entry, dict) or _first_present(entry, _ROLE_KEYS) is not None:
        return [entry]
    turns = [{"role": key, "content": entry[key]} for key in _PAIR_KEYS if entry.get(key) is not None]
    if turns:
        turns[-1] |= {key: value for key, value in entry.items() if key not in (*_PAIR_KEYS, *_ROLE_KEYS, "content")}
    return [turn for turn in turns if turn["role"] != "system" or turn["content"]] or [entry]


def _read_turn(entry: Any) -> Turn:
    if not isinstance(entry, dict) or not entry.keys() & _ROLE_KEYS:
        raise DataError("a turn must have `role` and `content`, `from` and `value`, or `human` and `assistant`")
    # Exporters write a turn's absent keys as null, and templates test whether a key is there. Deeper nulls are data.
    given = {key: value for key, value in entry.items() if value is not None}
    role, content = str(_first_present(given, _ROLE_KEYS)), _first_present(given, _CONTENT_KEYS)
    if role.lower() not in _ROLES:
        raise DataError(f"a turn has the unknown role {role!r}; {suggest(role, _ROLES)}")
    reasonings = [given[key] for key in REASONING_KEYS if given.get(key)]
    turn = Turn(
        role=_ROLES[role.lower()],
        content="",
        reasoning=next((value for value in reasonings if isinstance(value, str)), ""),
        has_structured_reasoning=any(isinstance(value, list | dict) for value in reasonings),
        calls=_calls(given.get("tool_calls") or []) or _calls(given.get(_CALL) or []),
        weight=_weight(given),
        others={key: value for key, value in given.items() if key not in _READ_KEYS},
    )
    if turn.role in ("tool", _CALL) and isinstance(content, dict | list) and not _are_text_parts(content):
        turn.content = json.dumps(content, ensure_ascii=False, default=str)
    elif isinstance(content, list):
        _add_parts(turn, content)
    else:
        turn.content = text_of({"content": content}, "content", "" if turn.calls else None)
    return turn


def _first_present(entry: Mapping[str, Any], keys: tuple[str, ...]) -> Any:
    return next((entry[key] for key in keys if entry.get(key) is not None), None)


def _are_text_parts(content: Any) -> bool:
    """Tell a list of typed parts from a tool's result that happens to be a list."""
    return bool(content) and all(
        isinstance(part, dict) and (part.keys() == {"text"} or part.get("type") in ("text", "image", "image_url"))
        for part in content
    )


def _add_parts(turn: Turn, parts: list[Any]) -> None:
    parts = [part if isinstance(part, dict) else {"text": part} for part in parts]
    for part in parts:
        kind = str(part.get("type") or "text")
        text = _first_present(part, ("text", "value", "content", *REASONING_KEYS))
        if kind == "tool_call":
            turn.calls += _calls(text)
        elif kind in REASONING_KEYS and isinstance(text, str):
            turn.reasoning += text
        elif isinstance(text, str) and (kind.endswith("text") or part.get("text")):
            turn.content += text
        else:
            raise DataError(f"a turn has a part of type {kind!r}, which is not text; it needs a handler of your own")
    weights = [_weight(part) for part in parts]
    if 0 in weights and turn.role == "assistant":
        if any(weight != 0 for weight in weights):
            raise DataError("only some parts of a turn are to be learned; mark whole turns, or tokenize it yourself")
        turn.weight = 0


def _weight(entry: Mapping[str, Any]) -> float | None:
    for key in _PARTIAL_WEIGHT_KEYS:
        if entry.get(key):
            raise DataError(f"a turn's {key!r} marks parts of it; mark whole turns, or tokenize it yourself")
    weights = []
    for key in (*_WEIGHT_KEYS, "masked"):
        if (value := entry.get(key)) is not None:
            if (number := number_of(value)) is None:
                raise DataError(f"a turn's {key!r} is {value!r:.40}; it must be a number, true or false")
            weights.append(float(not number) if key == "masked" else max(number, 0))
    return min(weights, default=None)


def _calls(value: Any) -> list[dict[str, Any]]:
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    calls = value if isinstance(value, list) else [value]
    if not all(isinstance(call, dict) for call in calls):
        raise DataError("a tool call must be a JSON object with `name` and `arguments`")
    return calls


def _move_calls_out_of_content(turn: Turn) -> None:
    """The text of a `function_call` turn is the JSON of its calls, after any reasoning in <think> tags."""
    thought, end, rest = turn.content.rpartition(THINK_END)
    turn.calls += _calls(rest)
    turn.content, turn.reasoning = "", turn.reasoning + (thought.strip().removeprefix("<think>").strip() if end else "")


def verdicts_on(record: Record, reply_field: str) -> set[str]:
    """Give the keys of `OUTCOMES` that preference columns imply. "unwanted" means that the reply is not learned."""
    found = set()
    label, tag, weight = (number_of(record.get(field)) for field in ("label", "kto_tag", "weight"))
    if tag is None and record.get("kto_tag") not in (None, ""):
        raise DataError(f"its kto_tag is {record['kto_tag']!r:.40}; it must be a number, true or false")
    # A label of 0 is as often a class as a verdict, so only `false` drops a record.
    if str(record.get("label")).strip().lower() == "false" or any(x is not None and x <= 0 for x in (tag, weight)):
        found.add("unwanted")
    if label is not None and label <= 0:
        found.add("label_zero")
    if weight not in (None, 1):
        found.add("weight_ignored")
    if record.get("rejected") is True or record.get("chosen") is False:
        found.add("unwanted")
    sides = [side for side in ("chosen", "rejected") if record.get(side) and record[side] is not True]
    if sides:
        reply, pair = _comparable_turns(record[reply_field]), {side: _comparable_turns(record[side]) for side in sides}
        same = [side for side in sides if pair[side][-1][0] == reply[-1][0]]
        if len(same) == 2:
            # Both sides end alike, so the earlier turns and the reasoning decide.
            same = [side for side in sides if reply[-len(pair[side]) :] == pair[side][-len(reply) :]] or same
        if same == ["rejected"]:
            found.add("unwanted")
        elif "chosen" in pair and not same:
            found.add("chosen_left_out")
    return found


def _comparable_turns(value: Any) -> list[tuple[str, str]]:
    """Give each turn's text with its calls, and its reasoning, for telling whether two replies are the same."""
    with suppress(DataError):
        if holds_turns(value) and (turns := read_turns(value, "", calls_as_text=True)):
            return [(turn.content.strip() + (repr(turn.calls) if turn.calls else ""), turn.reasoning) for turn in turns]
    return [(str(value).strip(), "")]

"""Run a tokenizer's chat template safely, and find where each part of a message lands in its text.

Parts are located by rendering the conversation with invisible marks in it. A mark that does not come out shows that the
template left that part out.

A template is a program from outside. Transformers' sandbox keeps it from files and from Python's objects, but lets it
loop for ever or build a huge string. Only the operating system can stop either, so it runs in a child process.
"""

from __future__ import annotations

import atexit
import functools
import json
import re
import signal
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from ..errors import DataError, first_line
from ..tokenizers.definition import TokenizerDefinition
from ..workers.processes import ProcessFailed, ProcessPool
from .conversations import REASONING_KEYS, Turn
from .rendering import check_length, special_token_pattern, special_tokens_of

MAX_RENDER_SECONDS: float = 5
"""The processor time that one conversation may take. Real templates take about a millisecond."""
MAX_RENDER_BYTES = 2 << 30

# Unicode reserves these noncharacters for a program's own use.
_MARK = re.compile("\ufdd0([a-z]+[0-9.]*)\ufdd1")
# Some templates print today's date, which would change the output from day to day.
_DATE = datetime(2024, 7, 26)
_FIXED_DATE = (
    "{% macro strftime_now(layout) %}{{ layout | replace('%-d', '%d')"
    + "".join(f" | replace('%{code}', '{_DATE:%{code}}')" for code in "YymdBbAaHMS")
    + " }}{% endmacro %}\n"
)
_QUESTION = {"role": "user", "content": "Why?"}


def mark(name: str) -> str:
    """The mark to put into a message's text."""
    return f"\ufdd0{name}\ufdd1"


@dataclass(frozen=True)
class MarkedText:
    """A rendered text without its marks, and the place where each mark first stood."""

    text: str
    places: Mapping[str, int]


class ChatTemplate:
    """Renders turns. What the template expects is found out once, by trying it on a small conversation."""

    def __init__(self, tokenizer: TokenizerDefinition, source: str) -> None:
        self._tokenizer, self._source = tokenizer, source
        self.special_tokens = special_tokens_of(tokenizer)
        self._special = re.compile(rf"\s*(?:{special_token_pattern(tokenizer).pattern})")
        self._nests_functions = bool(re.search(r"""\.function\b|["']function["']""", self._source))

    def render(self, turns: Sequence[Turn], variables: Mapping[str, Any], *, prompting: bool = False) -> MarkedText:
        """Render turns. With `prompting`, the text ends in the opening of the assistant's next turn."""
        tools = [self._with_function_level(tool) for tool in variables.get("tools") or ()] or None
        return self._render(list(map(self._message, turns)), {**variables, "tools": tools}, prompting)

    def finds_special_token(self, text: str) -> bool:
        return bool(special_token_pattern(self._tokenizer).search(text))

    def past_end_of_turn(self, text: str, end: int) -> int:
        """Move the end of a turn's content past the tokens with which the template ends the turn."""
        if self._end_of_turn and text.startswith(self._end_of_turn, end):
            return end + len(self._end_of_turn)
        return match.end() if (match := self._special.match(text, end)) else end

    @functools.cached_property
    def arguments_type(self) -> type | None:
        """Whether it takes a tool call's arguments as a `dict` or as JSON in a `str`. None if it prints no calls."""
        for arguments in ({"city": "Oslo"}, '{"city": "Oslo"}'):
            call = {"id": "a" * 9, "type": "function", "function": {"name": "clock", "arguments": arguments}}
            # A template that expects text prints a dict as Python would, which is not JSON.
            text = self._render_sample(
                content="", tool_calls=[call if self._nests_functions else call["function"]]
            ).text
            if "Oslo" in text and "{'city'" not in text:
                return type(arguments)
        return None

    @functools.cached_property
    def _reasoning_key(self) -> str:
        tried = (key for key in REASONING_KEYS if self._render_sample(content="So.", **{key: mark("reasoning")}).places)
        return next(tried, REASONING_KEYS[0])

    @functools.cached_property
    def _end_of_turn(self) -> str:
        """What follows a reply, whether or not the conversation goes on."""
        last, inner = (
            reply.text[reply.places.get("end", len(reply.text)) :]
            for reply in (self._render_sample(*later, content=f"So.{mark('end')}") for later in ([], [_QUESTION]))
        )
        return last.rstrip() if inner.startswith(last.rstrip()) else ""

    def _render_sample(self, *later: dict[str, Any], **reply: Any) -> MarkedText:
        """Render a question and this reply to it. The text is empty if the template refuses them."""
        with suppress(DataError):
            return self._render([_QUESTION, {"role": "assistant", **reply}, *later], {"tools": None}, False)
        return MarkedText("", {})

    def _render(self, messages: list[dict[str, Any]], variables: Mapping[str, Any], prompting: bool) -> MarkedText:
        variables = {**variables, "add_generation_prompt": prompting, **self._tokenizer.special_tokens}
        try:
            parts = _MARK.split(_render_in_child(_FIXED_DATE + self._source, messages, variables))
        except DataError as error:
            raise DataError(f"the chat template of {self._tokenizer.name} failed on it: {error}") from None
        places: dict[str, int] = {}
        place = 0
        for before, name in zip(parts[::2], parts[1::2], strict=False):
            place += len(before)
            places.setdefault(name, place)
        return MarkedText("".join(parts[::2]), places)

    def _message(self, turn: Turn) -> dict[str, Any]:
        # Keys that the template never names, such as a timestamp, may hold values that cannot be rendered.
        message = {key: value for key, value in turn.others.items() if key in self._source}
        message |= {"role": turn.role, "content": turn.content}
        if turn.reasoning:
            message[self._reasoning_key] = turn.reasoning
        if turn.calls:
            message["tool_calls"] = [
                self._with_function_level(with_function(call, self._with_arguments)) for call in turn.calls
            ]
        return message

    def _with_arguments(self, function: dict[str, Any]) -> dict[str, Any]:
        """OpenAI saves arguments as JSON text, which most templates would quote and escape a second time."""
        arguments = function.get("arguments")
        if self.arguments_type is dict and isinstance(arguments, str):
            with suppress(ValueError, RecursionError):
                return {**function, "arguments": json.loads(arguments or "{}")}
        if self.arguments_type is str and isinstance(arguments, dict):
            return {**function, "arguments": json.dumps(arguments, ensure_ascii=False, default=str)}
        return function

    def _with_function_level(self, entry: Any) -> Any:
        """ShareGPT leaves out the `function` level of a tool or a call, which most templates expect."""
        if not self._nests_functions or not isinstance(entry, dict) or "name" not in entry or "function" in entry:
            return entry
        outer = {"type": "function"} | {key: entry[key] for key in ("id", "type") if key in entry}
        return {**outer, "function": {key: value for key, value in entry.items() if key not in outer}}


def with_function(entry: Any, change: Any) -> Any:
    """A tool or a call, with `change` applied to the object that holds its name."""
    if not isinstance(entry, dict):
        return entry
    inner = entry.get("function")
    return {**entry, "function": change(inner)} if isinstance(inner, dict) else change(entry)


@functools.lru_cache(maxsize=8)
def chat_template_of(tokenizer: TokenizerDefinition, has_tools: bool) -> ChatTemplate:
    """The template that transformers would choose, kept so that it is tried out only once."""
    return ChatTemplate(tokenizer, (has_tools and tokenizer.tool_use_template) or tokenizer.chat_template or "")


def _render_in_child(template: str, messages: list[dict[str, Any]], variables: Mapping[str, Any]) -> str:
    """Any failure, or a limit that is passed, raises `DataError`."""
    try:
        text, problem = _CHILDREN.call(template, json.dumps([messages, variables], default=_refuse), MAX_RENDER_SECONDS)
    except ProcessFailed as failure:
        if hasattr(signal, "SIGPROF") and failure.args[0] == -signal.SIGPROF:
            raise DataError(f"it ran past the limit of {MAX_RENDER_SECONDS} seconds") from None
        raise DataError(f"the process that renders it ended with status {failure}") from None
    if problem:
        raise DataError(problem)
    return str(text)


def _refuse(value: Any) -> None:
    raise DataError(f"a value was read as {type(value).__name__}, not text; save it as text")


def _render_within_limits(template: str, conversation: str, seconds: float) -> tuple[str, str]:
    """Give the text, or else what went wrong. This runs in the child."""
    from transformers.utils.chat_template_utils import render_jinja_template

    _limit_memory()
    messages, variables = json.loads(conversation)
    _limit_time(seconds)
    try:
        text = render_jinja_template([messages], chat_template=template, **variables)[0][0]
        check_length(text)
    except MemoryError:
        return "", f"it needs more than the limit of {MAX_RENDER_BYTES:,} bytes of memory"
    except Exception as error:  # a template can raise anything
        return "", first_line(error)
    finally:
        _limit_time(0)
    return text, ""


def _limit_time(seconds: float) -> None:
    """Windows has no such timer. Its signal has no handler, and so ends the process even inside native code."""
    if hasattr(signal, "setitimer"):
        signal.setitimer(signal.ITIMER_PROF, seconds)


@functools.cache
def _limit_memory() -> None:
    """Windows has no `resource`, and macOS refuses the limit. Both go on without it."""
    with suppress(ImportError, ValueError, OSError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
        if soft == resource.RLIM_INFINITY or soft > MAX_RENDER_BYTES:
            resource.setrlimit(resource.RLIMIT_DATA, (MAX_RENDER_BYTES, hard))


_CHILDREN = ProcessPool(_render_within_limits)
atexit.register(_CHILDREN.close)

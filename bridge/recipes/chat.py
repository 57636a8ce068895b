"""The `chat` template: render a conversation by the tokenizer's own chat template, and learn the assistant's turns."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ..errors import DataError, argument
from ..tokenizers.definition import TokenizerDefinition
from .chat_template import ChatTemplate, MarkedText, chat_template_of, mark, with_function
from .conversations import THINK_END, Turn, holds_turns, list_or_object, read_turns
from .rendering import UNWANTED, Record, Rendered, text_of
from .spooling import LONE_SURROGATE

CHAT_FIELDS = ("system", "tools", "chat_template_kwargs")
"""The fields that may stand beside a conversation."""

_UNFINISHED_TAG = re.compile(r"[^\s>\]]*\Z")


def render_chat(record: Record, tokenizer: TokenizerDefinition) -> Rendered:
    """Each assistant turn counts in the loss, up to and including the token that ends it."""
    variables = _variables(record)
    template = chat_template_of(tokenizer, bool(variables["tools"]))
    turns = read_turns(record["messages"], "messages", calls_as_text=template.arguments_type is None)
    if record.get("chosen") and turns and turns[-1].role != "assistant":
        advice = f"{argument('template', 'completion')} {argument('columns', {'completion': 'chosen'})}"
        raise DataError(
            "this is preference data, whose reply stands in 'chosen' and not in the conversation; to learn the chosen "
            f"replies, pass {advice}"
        )
    return _render(template, record, variables, turns, first_learned=0)


def render_chat_completion(record: Record, tokenizer: TokenizerDefinition) -> Rendered:
    """Render a prompt and its completion as one conversation, in which only the completion counts in the loss."""
    if not tokenizer.chat_template:
        raise DataError(
            f"it is a conversation, and {tokenizer.name} has no chat template; "
            f"name an instruct model's with {argument('tokenizer')}"
        )
    variables = _variables(record)
    template = chat_template_of(tokenizer, bool(variables["tools"]))
    prompt, completion = (
        read_turns(record[field], field, calls_as_text=template.arguments_type is None)
        if holds_turns(record[field])
        else [Turn(role, text_of(record, field))]
        for field, role in (("prompt", "user"), ("completion", "assistant"))
    )
    asked, said = ([(turn.role, turn.content.strip()) for turn in turns] for turns in (prompt, completion))
    # Preference data often repeats the prompt at the start of each reply, or its last question within it.
    if said[: len(asked)] == asked:
        return _render(template, record, variables, completion, first_learned=len(prompt))
    if len(asked) == 1 and asked[0] in said:
        return _render(
            template, record, variables, completion, first_learned=len(said) - 1 - said[::-1].index(asked[0])
        )
    return _render(template, record, variables, prompt + completion, first_learned=len(prompt))


def _render(
    template: ChatTemplate, record: Record, variables: Record, turns: list[Turn], first_learned: int
) -> Rendered:
    notes = set(_notes_on(turns[first_learned:]))
    system = text_of(record, "system", "")
    if system and all(turn.role != "system" for turn in turns):
        turns, first_learned = [Turn("system", system), *turns], first_learned + 1
    elif system and all(turn.content.strip() != system.strip() for turn in turns):
        notes.add("text_left_out")
    replies = [
        at for at in range(first_learned, len(turns)) if turns[at].role == "assistant" and _has_content(turns[at])
    ]
    learned = [at for at in replies if turns[at].weight != 0]
    if not learned:
        return UNWANTED if replies else Rendered("", ())

    located = _LocatedTurns(template, turns, variables, learned)
    if template.finds_special_token(repr([[*vars(turn).values()] for turn in turns] + [variables])):
        notes.add("special_token")
    if LONE_SURROGATE.search(located.text):
        raise DataError("the JSON in one of its texts holds half of a surrogate pair; remove it")
    if any(name.startswith(f"call{at}.") for name in located.left_out for at in learned):
        raise DataError("the chat template leaves out tool_calls, so they would be lost; use one that renders them")
    notes |= {"reasoning_left_out" if name.startswith("reasoning") else "text_left_out" for name in located.left_out}
    spans = tuple((located.start_of(at), located.end_of(at)) for at in learned)
    for at, (start, end) in zip(learned, spans, strict=True):
        if not 0 <= start < end:
            raise DataError(f"the chat template rewrites turn {at + 1}, so its tokens cannot be told from the prompt's")
    is_open = learned[-1] == len(turns) - 1 and not located.text.endswith(template.special_tokens, 0, spans[-1][1])
    return Rendered(located.text, spans, add_start=False, add_end=is_open, notes=frozenset(notes))


def _has_content(turn: Turn) -> bool:
    return bool(turn.content.strip() or turn.calls)


def _notes_on(turns: Sequence[Turn]) -> Iterator[str]:
    """Name what the data asks for and will not get, as keys of `OUTCOMES`."""
    for turn in turns:
        if turn.role == "assistant" and turn.weight != 0 and not _has_content(turn):
            yield "blank_reply"
        if turn.has_structured_reasoning:
            yield "reasoning_left_out"
        if turn.weight not in (None, 0, 1) or (turn.weight and turn.role != "assistant"):
            yield "weight_ignored"
    if turns and turns[-1].role == "user":
        yield "unanswered"


def _variables(record: Record) -> dict[str, Any]:
    given = list_or_object(record.get("chat_template_kwargs") or {}, "chat_template_kwargs", dict)
    return {
        **given,
        "tools": _without_added_nulls(list_or_object(record.get("tools") or given.get("tools") or [], "tools")),
    }


def _without_added_nulls(schema: Any) -> Any:
    """A table's export gives each tool the other tools' keys, as null. In a schema, only a value can be null."""
    if isinstance(schema, dict):
        return {
            key: _without_added_nulls(item)
            for key, item in schema.items()
            if item is not None or key in ("default", "const")
        }
    return list(map(_without_added_nulls, schema)) if isinstance(schema, list) else schema


class _LocatedTurns:
    """A conversation's text, where its learned turns stand in it, and which of its parts the template left out."""

    def __init__(
        self, template: ChatTemplate, turns: list[Turn], variables: Mapping[str, Any], learned: Collection[int]
    ) -> None:
        self._template, self._turns, self._variables = template, turns, variables
        self.text = template.render(turns, variables).text
        self._names: list[str] = []
        self._marked = [self._with_marks(turn, at) for at, turn in enumerate(turns)]
        tools = [
            with_function(tool, partial(self._with_name_mark, f"tool{at}"))
            for at, tool in enumerate(variables["tools"])
        ]
        found = template.render(self._marked, {**variables, "tools": tools})
        self.left_out = [name for name in self._names if name not in found.places]
        if found.text != self.text:
            # The marks changed the text, as where a template looks at how a question ends. Mark only the replies.
            self._marked = [self._marked[at] if at in learned else turn for at, turn in enumerate(turns)]
            found = template.render(self._marked, variables)
        if found.text != self.text:
            self._marked, found = turns, MarkedText(self.text, {})
        self._places = found.places

    def start_of(self, at: int) -> int:
        """Where the model's own text begins, or -1 if that cannot be told."""
        turn, start = self._turns[at], self._places.get(f"start{at}", -1)
        lead = turn.content[: len(turn.content) - len(turn.content.lstrip())]
        if start >= 0 and self.text.startswith(turn.content, start - len(lead)):
            start -= len(lead)
        if at and (start < 0 or turn.reasoning or turn.calls):
            after_prompt = self._end_of_first_turns(self._marked[:at], prompting=True)
            return min((place for place in (start, after_prompt) if place >= 0), default=-1)
        return start

    def end_of(self, at: int) -> int:
        """Where the model's own text ends, or -1 if that cannot be told."""
        if f"end{at}" in self._places and not self._turns[at].calls:
            return self._template.past_end_of_turn(self.text, self._places[f"end{at}"])
        end = self._end_of_first_turns(self._marked[: at + 1], prompting=False)
        is_closed = self.text.endswith(self._template.special_tokens, 0, end)
        return end if end < 0 or is_closed else self._template.past_end_of_turn(self.text, end)

    def _end_of_first_turns(self, turns: list[Turn], prompting: bool) -> int:
        """How far the first turns reach in the whole text.

        Many templates render a turn differently once others follow it, so the comparison starts at the last mark.
        """
        part = self._template.render(turns, self._variables, prompting=prompting)
        text = part.text if prompting else part.text.rstrip()
        last = max(part.places.keys() & self._places.keys(), key=lambda name: (part.places[name], name), default=None)
        if last is None:
            return len(text) if self.text.startswith(text) else -1
        place, tail = self._places[last], text[part.places[last] :]
        if not self.text.startswith(tail, place):
            differing = (at for at, character in enumerate(tail) if not self.text.startswith(character, place + at))
            tail = _UNFINISHED_TAG.sub("", tail[: next(differing)])
        return place + len(tail if prompting else tail.rstrip())

    def _with_marks(self, turn: Turn, at: int) -> Turn:
        """Mark the start and end of a turn's parts, inside the white space, which many templates trim."""
        content = turn.content
        thought, tag, rest = content.rpartition(THINK_END)
        if turn.role == "assistant" and thought.strip().removeprefix("<think>"):
            content = self._with_end_mark(thought, f"reasoning{at}.0") + tag + rest
        if core := content.lstrip():
            content = self._with_end_mark(content[: -len(core)] + mark(f"start{at}") + core, f"end{at}")
        calls = [
            with_function(call, partial(self._with_name_mark, f"call{at}.{n}")) for n, call in enumerate(turn.calls)
        ]
        return replace(
            turn, content=content, reasoning=self._with_end_mark(turn.reasoning, f"reasoning{at}"), calls=calls
        )

    def _with_end_mark(self, text: str, name: str) -> str:
        if not (core := text.rstrip()):
            return text
        self._names.append(name)
        return core + mark(name) + text[len(core) :]

    def _with_name_mark(self, name: str, function: dict[str, Any]) -> dict[str, Any]:
        given = function.get("name")
        if isinstance(given, str):
            return {**function, "name": self._with_end_mark(given, name)}
        # With no name to mark, it is known to be left out only where the template prints no calls at all.
        self._names += [name] if self._template.arguments_type is None else []
        return function

"""The built-in templates of `pack`: the Alpaca layouts, prompt and completion, chat, and plain text.

The wording of the Alpaca prompts is a format. Models were trained on it, so it matches MindFormers' to the letter.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from ..tokenizers.definition import TokenizerDefinition
from .chat import CHAT_FIELDS, render_chat, render_chat_completion
from .conversations import holds_turns
from .rendering import Record, Rendered, Template, prompt_and_response, text_of

_ALPACA_SYSTEM = (
    "A chat between a curious user and an artificial intelligence assistant. "
    "The assistant gives helpful, detailed, and polite answers to the user's questions."
)
_TASK = "Below is an instruction that describes a task"
_WITH_INPUT = ", paired with an input that provides further context"
_REQUEST = ". Write a response that appropriately completes the request.\n\n### Instruction:\n"
_DEEPSEEK_SYSTEM = (
    "You are an AI programming assistant, utilizing the DeepSeek Coder model, developed by DeepSeek Company, and you "
    "only answer questions related to computer science. For politically sensitive questions, security and privacy "
    "issues, and other non-computer science questions, you will refuse to answer."
)


def _alpaca(record: Record, _tokenizer: TokenizerDefinition) -> Rendered:
    instruction, given = text_of(record, "instruction"), text_of(record, "input", "")
    task = f"{_WITH_INPUT}{_REQUEST}{instruction}\n\n### Input:\n{given}" if given else f"{_REQUEST}{instruction}"
    return prompt_and_response(
        f"{_ALPACA_SYSTEM} USER: {_TASK}{task}\n\n### Response: ASSISTANT: ", text_of(record, "output")
    )


def _code_alpaca(record: Record, _tokenizer: TokenizerDefinition) -> Rendered:
    instruction, given = text_of(record, "instruction"), text_of(record, "input", "")
    prompt = f"{_TASK}{_REQUEST}{instruction}\n\n### Input:\n{given}\n\n### Response:\n"
    return prompt_and_response(prompt, text_of(record, "output"))


def _deepseek_coder(record: Record, _tokenizer: TokenizerDefinition) -> Rendered:
    prompt = f"{_DEEPSEEK_SYSTEM}\n### Instruction:\n{text_of(record, 'instruction')}\n### Response:\n"
    return prompt_and_response(prompt, text_of(record, "output"), "\n")


def _completion(record: Record, tokenizer: TokenizerDefinition) -> Rendered:
    if holds_turns(record["prompt"]) or holds_turns(record["completion"]):
        return render_chat_completion(record, tokenizer)
    joined = prompt_and_response(text_of(record, "prompt"), text_of(record, "completion"))
    is_partial = any(record.get(field) for field in ("system", "tools"))
    return replace(joined, notes=frozenset({"text_left_out"})) if is_partial else joined


def _text(record: Record, _tokenizer: TokenizerDefinition) -> Rendered:
    return prompt_and_response("", text_of(record, "text"))


_instruction = partial(Template, required=("instruction", "output"), reply="output")
_conversation = partial(Template, optional=CHAT_FIELDS)

_BUILT_IN = (
    _instruction("alpaca", "AlpacaInstructDataHandler", _alpaca, optional=("input",)),
    _instruction("code-alpaca", "CodeAlpacaInstructDataHandler", _code_alpaca, optional=("input",)),
    _instruction("deepseek-coder", None, _deepseek_coder),
    _conversation(
        "completion",
        "CompletionDataHandler",
        _completion,
        ("prompt", "completion"),
        aliases=(("prompt", "conversations"), ("prompt", "messages")),
        reply="completion",
    ),
    _conversation(
        "chat",
        "ChatDataHandler",
        render_chat,
        ("messages",),
        aliases=(("messages", "conversation"), ("messages", "conversations"), ("tools", "functions")),
        reply="messages",
    ),
    Template("text", "TextDataHandler", _text, ("text",)),
)
TEMPLATES = {template.name: template for template in _BUILT_IN}

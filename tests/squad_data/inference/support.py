"""A tiny checkpoint whose logits depend on both the question and the context."""

from squad_data import convert
from tests.squad_data.checkpoints.support import STORED, letters

QUESTIONS = ["Who?", "Why not?", "Who?"]
CONTEXTS = ["Ada wrote it. " * 6 + "Then Émile read it aloud, twice.", "Because.", "  A café owner did."]


def tiny(out, family="roberta", **options):
    return convert(STORED / "checkpoints" / family, out, tokenizer=letters(), overwrite=True, **options).path


def tiny_folder(out, family="roberta"):
    return tiny(out, family, format="transformers")

"""What reading skips, makes up or doubts. Each kind is counted and cached under a code, and worded only for users."""

from __future__ import annotations

from collections.abc import Mapping

from bridge.errors import argument

# Caches store the codes, and users' programs read the phrases from `Account.notes` and JSON reports: change neither.
NOTES = {
    "skipped": "malformed records skipped",
    "empty_files": "files with no questions, passed over",
    "made_up_ids": "questions with no id, named by their position",
    "not_sampled": "questions left out of the sample",
    "up_to_limit": "questions kept before the limit stopped the reading",
    "printed_list": "contexts that are a printed list of texts, read with their brackets and quotes",
    "file_names": "contexts that look like the name of a file, read as they are",
    # The columns
    "read_as": "columns read under another name ({0})",
    "unused": "columns not used ({0})",
    "unused_no_labels": (
        f"columns not used ({{0}}; if one has the answers, pass {argument('columns', {'answer_text': 'NAME'})})"
    ),
    # Whether a question has an answer
    "left_unlabelled": "unlabelled questions among labelled ones",
    "blank_unlabelled": "blank answers, read as unlabelled",
    "blank_unanswerable": "blank answers, read as unanswerable",
    "taken_as_unanswerable": (
        f"blank answers, read as unanswerable (if they are still to do, pass {argument('blank_answer', 'unlabelled')})"
    ),
    "error_cell": "answer cells that hold an error or a formula with no saved value, read as unlabelled",
    "contradicted": "questions marked unanswerable whose answers were ignored",
    "unanswered": "questions marked answerable that have no answer",
    "marked": "questions whose answer is the no-answer text, read as unanswerable",
    "outvoted": "no-answer texts among a majority of real answers, left out",
    "maybe_marker": f"answers that are {{0}} (if that means no answer, pass {argument('no_answer_text', '{0}')})",
    # What the answer is
    "numeric": "answers stored as numbers, read as text",
    "beside_empty": "answer texts beside an empty list of answers, read as the answer",
    "beside_empty_ignored": "answer texts beside an empty list of answers and not in the context, ignored",
    "separate": "questions with separate answers that differ (read as alternatives, and not as parts of one answer)",
    "yes_or_no": "yes or no answers that no offset points at (read as text, like any other answer)",
    "maybe_positions": (
        "questions answered by numbers that mostly are not in the context (if they number lines or choices, "
        f"name the answers' text with {argument('columns', {'answer_text': 'NAME'})})"
    ),
    # The dialects
    "not_a_span": "questions answered by a number or a date and no span, read as unlabelled",
    "rejected": "labels marked as a wrong answer, read as unlabelled",
    "yes_no_passage": "yes or no answers, read as the passage marked for them",
    "yes_no_unmarked": "yes or no answers with no passage marked, read as unlabelled",
    "snippet": "offsets into a whole document, moved into its snippet",
    "less_than": "answers whose < was saved as another sign or left out, restored",
    "remarks": "typed remarks and other marks, not read as answers",
    "turned_down": "annotations that were rejected, skipped or not submitted, left out",
    "same_task": "further copies of a task, read with the first as one question",
    "overruled": "annotations left out, since the ground truth has no answer",
    "no_status": (
        "questions with differing responses and no status for them, read as unlabelled "
        "(Argilla's to_datasets saves which were discarded)"
    ),
    "only_other": (
        "questions with only marks named {0}, read as unlabelled "
        f"(if those are the answers, pass {argument('columns', {'answer_text': 'NAME'})} with that name)"
    ),
    "only_choice": (
        "questions with only the choice {0}, read as unlabelled "
        f"(if that means no answer, pass {argument('no_answer_text', 'TEXT')} with it)"
    ),
    "unsettled": (
        "spans labelled {0}, read as answers like those with other labels "
        f"(to read only one label, pass {argument('columns', {'answer_text': 'LABEL'})})"
    ),
    "other_question": (
        "further questions under {0}, not read "
        f"(to read them, pass {argument('columns', {'question': 'NAME'})} with that name)"
    ),
    "in_html": "HyperText spans, placed in the HTML",
    "line_ends": "answers whose line ends were saved as a backslash and an n, restored",
    "unaccepted": "detected answers that are not among the accepted ones, scored as gold too",
}

COLUMN_NOTES = ("read_as", "unused", "unused_no_labels")
"""These have a code for each column. They are shown as one phrase that lists the columns, with their number."""
_MOST_COLUMNS_SHOWN = 30


def phrased(counts: Mapping[str, int]) -> dict[str, int]:
    """Put each count under its phrase. A code may carry a word for the phrase, as in `maybe_marker:N/A`.

    A key that is no code stays as it is, since exports store the phrases themselves.
    """
    result, columns = {}, dict[str, list[str]]()
    for key, count in counts.items():
        code, _, word = key.partition(":")
        if code in COLUMN_NOTES:
            columns.setdefault(code, []).append(word)
        else:
            result[NOTES[code].replace("{0}", word) if code in NOTES else key] = count
    for code, words in sorted(columns.items()):
        result[NOTES[code].replace("{0}", ", ".join(sorted(words)[:_MOST_COLUMNS_SHOWN]))] = len(words)
    return result

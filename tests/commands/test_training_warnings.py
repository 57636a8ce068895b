"""What would ruin a training run is noticed: unknown tokens, windows with no answer, and guessed answers."""

import warnings
from dataclasses import asdict

import pytest

from bridge import DataWarning
from bridge.errors import warn, with_flags
from bridge.ragged import Ragged
from bridge.tokenizers import unknown_tokens
from bridge.tokenizers.definition import load_tokenizer
from squad_data import SquadDataModule
from squad_data.commands.console import reporting
from squad_data.sources import sharding
from tests.helpers import BERT, GPT2, MULTILINGUAL, question, squad_file

CHINESE = [question("蜜蜂酿造蜂蜜 in spring", "spring", "蜜蜂 when")]
LONG = [
    question("filler " * 400 + "fox", "fox", id="long"),
    question("A hive.", None, id="unanswerable"),
    question("A hive.", "wasp", id="unplaced", start=0),
]
SHORT_ROWS = {"max_length": 32, "stride": 4, "max_question_length": 8}
SHORT_FLAGS = "--max-length", 32, "--stride", 4, "--max-question-length", 8
SHEET = "context,question,answer\nA red fox.,What?,fox\nAn old oak.,What?,oak\nOak by oak by oak.,What?,oak\n"


def warnings_of(work):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", DataWarning)
        work()
    return " ".join(str(warning.message) for warning in caught)


@pytest.mark.parametrize("command", ["prepare", "export", "audit", "graphcore"])
def test_each_command_warns_once_of_unknown_tokens(cli, tmp_path, command):
    data, english = squad_file(tmp_path / "zh.json", CHINESE), squad_file(tmp_path / "en.json", LONG[1:2])
    out = "--out", tmp_path / "out", "--overwrite"
    arguments = command, data, *{"export": out, "graphcore": (english, *out)}.get(command, ()), "--json"
    assert cli(*arguments).err.count(f"zh.json: 73% of the tokens are unknown to {BERT}") == 1
    if command != "graphcore":
        assert "73% of the tokens" in cli(*arguments).err, "a cached run warns too"
        assert "unknown" not in cli(*arguments, "--tokenizer", MULTILINGUAL).err


def test_pack_warns_of_unknown_tokens_by_their_share_of_all_the_data(cli, tmp_path):
    def warned(english_words, tokenizer):
        (data := tmp_path / "texts.csv").write_text(f"text\n蜜蜂酿造蜂蜜\n{'bee ' * english_words}\n", "utf-8")
        out = "--out", tmp_path / "out", "--overwrite"
        return cli("pack", data, "--template", "text", "--seq-length", 256, "--tokenizer", tokenizer, *out).err

    assert "30% of the tokens are unknown" in warned(10, BERT)
    assert "unknown" not in warned(200, BERT) + warned(10, MULTILINGUAL)


def test_the_module_counts_unknown_tokens_and_its_audit_promises_no_score(cli, tmp_path):
    dm = SquadDataModule(CHINESE)
    with pytest.warns(DataWarning, match="73% of the tokens are unknown"):
        account, report = dm.account(), dm.audit()
    assert (account.unknown_tokens, account.text_tokens) == (8, 11)
    assert repr(report).endswith("0 unplaced, 73% unknown tokens>")
    shown = cli("audit", squad_file(tmp_path / "zh.json", CHINESE), "--html", tmp_path / "page.html").out
    page = (tmp_path / "page.html").read_text()
    assert "8 (72.73%)" in shown and "73% of the tokens are unknown" in page
    assert "perfect model" not in shown + page


def test_an_end_token_that_fills_the_unknown_role_is_not_counted():
    tokenizer = load_tokenizer(GPT2)
    texts = Ragged.from_rows([[tokenizer.special_ids["unk_token"]]], "int32")
    assert unknown_tokens.UnknownTokens.among(tokenizer, texts).count == 0


@pytest.mark.filterwarnings("ignore::bridge.DataWarning")
def test_the_counts_are_the_same_in_any_number_of_shards(monkeypatch, tmp_path):
    def account():
        return SquadDataModule(LONG + CHINESE * 2, cache_dir=tmp_path, **SHORT_ROWS).account()

    whole = account()
    monkeypatch.setattr(unknown_tokens, "_TOKENS_PER_BLOCK", 3)
    monkeypatch.setattr(sharding, "SHARD_QUESTIONS", 2)
    assert asdict(account()) == asdict(whole)
    assert whole.unknown_tokens == 16


@pytest.mark.parametrize(
    ("name", "unfitting", "fitting"), [("xquad.zh", BERT, MULTILINGUAL), ("xquad.ar", "albert/albert-base-v2", BERT)]
)
def test_real_files_fall_on_the_right_side_of_the_threshold(cli, shared, name, unfitting, fitting):
    for tokenizer in (unfitting, fitting):
        warned = cli("prepare", shared / f"data/{name}.json", "--limit", 100, "--tokenizer", tokenizer).err
        assert ("tokens are unknown" in warned) == (tokenizer == unfitting)


def test_windows_with_no_answer_are_counted_and_negative_rate_is_advised(cli, tmp_path):
    dm = SquadDataModule(LONG, **SHORT_ROWS)
    assert "97% of the windows hold no answer; with `negative_rate=0.2`" in warnings_of(dm.account)
    starts, account = [row["start_positions"] for row in dm.train_rows()], dm.account()
    assert (account.labelled_windows, account.windows_without_answer) == (len(starts), starts.count(0))
    for quiet in (SquadDataModule(LONG, negative_rate=0.5, **SHORT_ROWS).account, SquadDataModule(LONG).account):
        assert "negative_rate" not in warnings_of(quiet)
    assert "negative_rate" not in warnings_of(SquadDataModule(validation=LONG, **SHORT_ROWS).predict_rows)

    data = squad_file(tmp_path / "long.json", LONG)
    for command in (["prepare"], ["audit", "--html", tmp_path / "page.html"]):
        shown = cli(*command, data, *SHORT_FLAGS).out
        assert f" {starts.count(0)} ({starts.count(0) / len(starts):.1%})" in shown and "--negative-rate" in shown
    assert "negative_rate" in (tmp_path / "page.html").read_text()
    assert "no answer" not in cli("export", data, *SHORT_FLAGS, "--out", tmp_path / "out").out


def test_in_a_sheet_with_no_offsets_only_the_guesses_stand_out(cli, tmp_path):
    (sheet := tmp_path / "sheet.csv").write_text(SHEET)
    shown = " ".join(cli("audit", sheet, "--html", tmp_path / "page.html").out.split())
    assert "found once by their text 2 answers repaired 0 answers whose place is a guess" in shown
    assert shown.count(" with no offset") == 1 and "1 place guessed" in shown
    page = (tmp_path / "page.html").read_text()
    assert "<b>0</b>repaired" in page and "<b>1</b>guessed" in page and "red" not in page.partition("<article>")[2]

    dm = SquadDataModule(sheet)
    warned = warnings_of(dm.account)
    assert "place is a guess" in warned and "repaired" not in warned
    assert "3 questions, 0 repaired, 1 guessed" in repr(dm.audit())

    # Programs read these, and they keep their meaning.
    summary = cli("prepare", sheet, "--json").json
    assert (summary["repaired"], summary["repairs"]) == (3, {"no usable offset, found once": 2, "place guessed": 1})
    assert dm.account().irregularities()["answers repaired"] == 3


def test_a_missing_offset_among_others_is_a_repair(cli, tmp_path):
    mixed = squad_file(tmp_path / "data.json", [question("A red fox.", "fox"), question("An oak.", "oak", start=-1)])
    assert "answers repaired 1 no usable offset, found once 1" in " ".join(cli("prepare", mixed).out.split())


def test_what_becomes_of_an_answer_is_said_for_the_use_that_the_data_is_put_to(cli, tmp_path):
    (data := tmp_path / "sheet.csv").write_text(f"{SHEET}A hive.,What?,wasp\n")
    trained = warnings_of(SquadDataModule(data).account)
    validated = warnings_of(SquadDataModule(validation=data).predict_rows)
    assert "unplaced (not trained on)" in trained and "evaluated" not in trained
    for shown in validated, cli("export", data, "--out", tmp_path / "out").out:
        assert "unplaced (scored by their text)" in shown and "trained" not in shown
    both = SquadDataModule(data, data)
    assert "--validation-share splits" in with_flags(warnings_of(lambda: (both.account(), both.predict_rows())))


def test_pack_and_graphcore_speak_only_of_what_they_have(cli, tmp_path):
    (data := tmp_path / "sheet.csv").write_text(SHEET)
    pack = "pack", data, "--template", "squad", "--tokenizer", BERT, "--seq-length", 256, "--out", tmp_path / "out"
    assert "no id" not in cli(*pack).err
    assert "'fox' has no offset" in cli("graphcore", data, data, "--out", tmp_path / "ipu", status=1).err
    data.write_text(f"{SHEET}A hive.,,\n")
    assert "--on-error skip" in cli(*pack, "--overwrite", status=1).err
    assert "malformed records skipped: 1" in cli(*pack, "--overwrite", "--on-error", "skip").err


def test_a_written_report_does_not_warn_of_dicts(cli, tmp_path):
    data = squad_file(tmp_path / "twice.json", [question("A red fox.", "fox"), question("An old oak.", "oak")])
    (answers := tmp_path / "answers.json").write_text('{"q": "fox"}')
    for name in "report.csv", "report.html":
        assert "dict" not in cli("score", "--gold", data, "--predictions", answers, "--report", tmp_path / name).err


def test_a_command_gives_a_repeated_warning_once(capsys):
    with reporting():
        for message in "this", "that", "this":
            warn(message)
    assert capsys.readouterr().err == "warning: this\nwarning: that\n"


def test_an_export_names_the_tokenizer_that_nobody_chose(cli, tmp_path):
    assert f"tokenizer {BERT}" in " ".join(cli("export", "synthetic:count=2", "--out", tmp_path / "out").out.split())

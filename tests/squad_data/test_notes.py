"""Counts are stored by code, and users see the same phrases wherever they were stored."""

import re
from dataclasses import asdict

from bridge.storage.manifest import read_manifest
from bridge.tokenizers.definition import load_tokenizer
from squad_data.alignment import Reason
from squad_data.features.cache import prepare
from squad_data.features.columns import Features
from squad_data.notes import NOTES
from squad_data.settings import FeatureSettings
from squad_data.sources import open_source
from tests.helpers import BERT, CHECKOUT

RECORDS = [
    {"context": "It is in Bern.", "question": "Where?", "answer": "Bern"},
    {"context": "It is in Bern.", "question": "When?", "answer": "N/A"},
]
PHRASED = {
    "questions with no id, named by their position": 2,
    'answers that are N/A (if that means no answer, pass `no_answer_text="N/A"`)': 1,
}


def test_every_code_that_is_counted_has_a_phrase():
    source = "".join(path.read_text() for path in (CHECKOUT / "squad_data/sources").rglob("*.py"))
    counting = re.findall(r"\bnotes(?:\[|\.update\()(.*)", source)
    counted = {code for line in counting for code in re.findall(r'"(\w+)"', line)}
    assert len(counted) > 20 and counted <= NOTES.keys()
    assert [code for code in NOTES if not re.search(rf'"{code}[":]|\({code}=', source)] == []


def test_a_cache_stores_codes_and_an_export_has_phrases(tmp_path):
    features = prepare(open_source(RECORDS), load_tokenizer(BERT), FeatureSettings(), tmp_path)
    assert (features.account.notes, features.account.repairs) == (PHRASED, {Reason.FOUND.label: 1})
    manifest = read_manifest(features.folder)
    stored = manifest["account"]
    assert (stored["notes"], stored["repairs"]) == ({"made_up_ids": 2, "maybe_marker:N/A": 1}, {"found": 1})
    stored |= {"notes": PHRASED, "repairs": {Reason.FOUND.label: 1}}
    assert asdict(Features.open(features.folder, manifest).account) == asdict(features.account)
    assert features.description()["account"] == stored


def test_a_cache_key_changes_only_on_purpose():
    assert open_source(RECORDS).fingerprint == "659aee269debcf1a2788c0f573cb1289c7cd256d80986feb5e99c3953403653f"

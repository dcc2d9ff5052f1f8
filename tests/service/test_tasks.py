"""The explorer's pages, and the report's chart of the model, for each kind of task."""

import pytest
from bs4 import BeautifulSoup

from tests.running import ledger
from tests.service.serving import get, serving
from tests.tasks.made_up import federation

#: The data, the flags, the metric that heads the run's page, and the lines in the chart of the model.
CASES = {
    "segmentation": ("discs", "", "Dice", ["Dice"]),
    "language-model": ("story", "--task language-model --length 8", "perplexity", ["Validation perplexity"]),
    "multi-label": ("matrix", "--task multi-label", "AUC", ["AUC", "average precision", "macro-F1"]),
    "regression": ("risks", "--task regression --label a", "RMSE", ["Validation RMSE"]),
    "binary": ("risks", "", "AUC", ["AUC", "average precision", "macro-F1", "Validation accuracy"]),
}
PAGES = ("", "/blocks", *(f"/blocks/{height}" for height in range(5)), "/members", "/members/1", "/payouts")


@pytest.mark.parametrize("case", CASES)
def test_every_page_opens_and_shows_the_tasks_own_metric(case, tmp_path):
    (data, flags, first, charted), run = CASES[case], tmp_path / "run"
    trained = ledger("train", "--out", run, "--rounds", 2, *federation(data, tmp_path), *flags.split())
    assert trained.status == 0, trained.err
    with serving(run) as service:
        replies = {path: get(service, f"/runs/run{path}", service.gate.own_token) for path in PAGES}
        report = get(service, "/api/runs/run/payouts?format=html", service.gate.own_token)
    assert {path: reply.status_code for path, reply in replies.items()} == dict.fromkeys(PAGES, 200)
    assert f"Validation {first}</small>" in replies[""].text
    assert "a heat map of rounds 1 to 2" in replies["/blocks/2"].text
    for reply in (replies[""], report):
        members, model = BeautifulSoup(reply.text, "html.parser").select("figure:has(.plot)")
        assert [name.text for name in model.select(".legend bdi")] == charted
        colours = [{line["class"][0] for line in chart.select(".plot g")} for chart in (members, model)]
        assert not colours[0] & colours[1]
        assert len({str(line.get("class")) for line in model.select(".plot polyline")}) == len(charted)

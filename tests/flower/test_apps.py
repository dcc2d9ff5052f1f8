"""The Flower layer with no processes: the example app, the mod, the strategy, the post and the gate."""

import shutil
import threading
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

import ledger.flower  # noqa: F401  # isort: skip  # it turns Flower's telemetry off, so it comes first

from flwr.app import ArrayRecord, Context, Message, RecordDict
from flwr.serverapp import ServerApp
from flwr.supercore.task_identity import TaskIdentity
from starlette.responses import PlainTextResponse
from starlette.testclient import TestClient

from fl_core.errors import InputError
from fl_core.models import ModelFile
from ledger.flower import LedgerStrategy, ledger_mod
from ledger.flower.desk import Desk
from ledger.flower.host import Host, Patience
from ledger.flower.letters import Letter, Reply
from ledger.flower.office import Office
from ledger.flower.runtime import apps, gate, post
from ledger.flower.runtime.envelopes import wrap
from ledger.flower.runtime.superlink import FederationGrid
from ledger.flower.runtime.supernode import app_handler
from ledger.run.coordinator import Settings, resume
from tests.flower.parties import EXAMPLE, FOUNDERS

MODEL = f"{EXAMPLE}/clinic/model.py:make_model"


@pytest.fixture(autouse=True)
def _in_a_flower_task(monkeypatch):
    for name in ("_task_id", "_run_id", "_node_id"):
        monkeypatch.setattr(TaskIdentity, name, 1)
    monkeypatch.setattr(post, "_PAUSE", 0.01)
    monkeypatch.setattr(post, "_REST", 0)


class LocalGrid(FederationGrid):
    """Hands each message straight to its node's handler."""

    def __init__(self, handlers):
        self.handlers, self.replies, self.session = list(handlers.items()), {}, "first"

    def get_nodes(self):
        return [
            SimpleNamespace(node_id=number, public_key=key.encode(), last_activated_at=self.session)
            for number, (key, _) in enumerate(self.handlers, 2)
        ]

    def push_messages(self, messages):
        for message in messages:
            name = message.metadata.__dict__["_message_id"] = message.object_id
            self.replies[name] = self.handlers[message.metadata.dst_node_id - 2][1](message)
            yield name

    def pull_messages(self, message_ids):
        replies = [self.replies.pop(name) for name in message_ids]
        return [reply() if callable(reply) else reply for reply in replies]


@pytest.fixture
def held():
    with ExitStack() as stack:
        yield stack


def members_of(parties, held, news, data="{}.npz"):
    parties.found(f'model = "{MODEL}"')
    keyrings = [parties.keyring(name) for name in FOUNDERS]
    return {
        keyring.enrolment().node: app_handler(
            Desk(keyring, held, news.append), EXAMPLE, f'data="{parties.folder / data.format(keyring.name)}"'
        )
        for keyring in keyrings
    }


def hosted(parties, held, grid):
    home = parties.home("coordinator")
    coordinator = held.enter_context(resume(parties.run, Settings(home, "cpu"), ModelFile.read(MODEL)))
    watcher = SimpleNamespace(tell=print, closed=lambda _chain, _block: None)
    mail = post.GridPost(grid, 3600, held)
    grid.host = Host(coordinator, Office.of(parties.run, home), mail, Patience(), watcher, held)
    return grid


def test_the_example_app_trains_evaluates_and_pays(parties, held, capsys):
    grid = hosted(parties, held, LocalGrid(members_of(parties, held, [])))
    with pytest.raises(InputError, match="the members accepted 3"):
        LedgerStrategy().start(grid, ArrayRecord(), 4)
    main, run_config = apps.load(ServerApp, EXAMPLE)
    main(grid, Context(1, 1, {}, RecordDict(), run_config))
    assert grid.host.finish()[1] == []
    assert float(capsys.readouterr().out.rpartition("accuracy is ")[2].partition("%")[0]) > 70
    assert min(parties.audit("north", "--model", MODEL).values()) > 0


def test_the_example_needs_under_ten_lines():
    lines = [line for path in EXAMPLE.glob("clinic/*.py") for line in path.read_text().splitlines()]
    assert [line for line in lines if "ledger" in line.lower()] == [
        line for line in lines if line.endswith("# ledger")
    ]
    assert sum("ledger" in line for line in lines) == 4


def test_an_apps_exceptions_stay_with_the_member_and_it_trains_for_letters_alone(parties, held):
    news = []
    handle = next(iter(members_of(parties, held, news, "patient-4711.npz").values()))
    with resume(parties.run, Settings(parties.home("coordinator"), "cpu"), ModelFile.read(MODEL)) as own:
        letter = Letter(note=parties.keyring("north").terms().checkpoint, base=bytes(own.model().data))
    plain = RecordDict({"arrays": ArrayRecord()})
    assert handle(Message(wrap(letter), 2, "train")).content == wrap(Reply(size=1))
    for kind in ("train", "evaluate", "query"):
        assert handle(Message(plain, 2, kind)).error.reason == "refused"
    assert sum("patient-4711" in line for line in news) == 2


def test_an_app_without_the_mod_or_under_another_runtime_is_refused(parties, held):
    parties.found()
    shutil.copy(EXAMPLE / "pyproject.toml", parties.folder)
    config = parties.folder / "pyproject.toml"
    config.write_text(config.read_text().replace("clinic.client_app", "bare_app"))
    (parties.folder / "bare_app.py").write_text("from flwr.clientapp import ClientApp\napp = ClientApp()")
    with pytest.raises(InputError, match=r"mods=\[ledger_mod\]"):
        app_handler(Desk(parties.keyring("north"), held, print), parties.folder, None)
    with pytest.raises(InputError, match="ledger member join"):
        ledger_mod(Message(RecordDict(), 2, "train"), Context(1, 2, {}, RecordDict(), {}), pytest.fail)
    with pytest.raises(InputError, match="ledger federation run"):
        LedgerStrategy().start(object(), ArrayRecord())


def test_the_post_goes_on_past_a_stalled_an_unreadable_and_a_senseless_reply(held):
    release = threading.Event()
    held.callback(release.set)
    grid = LocalGrid(
        {
            "stalled": lambda _message: release.wait,
            "unreadable": lambda _message: lambda: 1 / 0,
            "senseless": lambda message: Message(wrap(Letter(note="")), reply_to=message),
            "sound": lambda message: Message(wrap(Reply(size=7)), reply_to=message),
        }
    )
    mail, heard = post.GridPost(grid, 3600, held), {}
    for node in mail.connected():
        mail.send(node, Letter(note=""))
    while len(heard) < 3:
        heard.update(mail.collect())
    assert heard == {"unreadable": None, "senseless": None, "sound": Reply(size=7)}
    grid.session = "second"
    mail.connected()
    assert mail.collect() == [("stalled", None)]


@pytest.mark.parametrize(
    ("port", "path", "size", "status"),
    [
        (1, "/v1/fleet/pull-messages", 0, 200),
        (1, "/v1/fleet/push-object", gate.MAX_REQUEST_BYTES + 1, 413),
        (1, "/v1/control/start-run", 0, 404),
        (1, "/secret/v1/control/start-run", 0, 404),
        (1, "/docs", 0, 404),
        (2, "/v1/control/start-run", 0, 404),
        (2, "/secret/v1/control/start-run", 0, 200),
    ],
)
def test_the_gate(port, path, size, status):
    client = TestClient(gate.gated(PlainTextResponse("in"), ("127.0.0.1", 2), "secret"))
    assert client.post(f"http://127.0.0.1:{port}{path}", content=bytes(size)).status_code == status

"""`ledger.join`: a member that trains in a loop of its own."""

import shutil
import sys
from importlib.util import find_spec
from queue import SimpleQueue
from threading import Thread

import pytest
import torch
from flwr.app import Message, MessageType
from flwr.supercore.task_identity import TaskIdentity

import ledger
from ledger.flower.local_training import LocalTraining
from ledger.flower.messages import Delivery, Reply
from ledger.flower.runtime import supernode
from ledger.flower.runtime.serde import unwrap, wrap
from tests.flower.parties import FOUNDERS, Room, free_port
from tests.running import ROOT, python, require

EXAMPLE = ROOT / "examples" / "own_script"
SCRIPTS = {"north": "lightning", "south": "transformers", "east": "opacus"}


class ScriptRoom(Room):
    """The coordinator and two members, in a thread. East's messages go to the script, with no SuperNode."""

    def __init__(self, parties):
        super().__init__(parties)
        self.east, self.requests, self.replies = (
            parties.keyring("east").enrolment().node,
            SimpleQueue(),
            SimpleQueue(),
        )
        self.alter = lambda request: request

    def connected(self):
        return super().connected() | ({self.east} if self.east else set())

    def send(self, key, request):
        if key != self.east:
            return super().send(key, request)
        self.requests.put(self.alter(request))
        if (reply := self.replies.get()) is None:
            self.east = None
        return self.deliveries.append(Delivery(key, reply))

    def tasks(self, _client):
        (thread := Thread(target=self._coordinate)).start()
        try:
            while request := self.requests.get():
                yield (task := supernode.Task(Message(wrap(request), 7, MessageType.TRAIN)))
                self.replies.put(unwrap(Reply, task.reply))
        finally:
            self.replies.put(None)
            thread.join()

    def _coordinate(self):
        try:
            self.start("north", "south")
            self.play_out()
        finally:
            self.close()
            self.requests.put(None)


@pytest.fixture
def found(parties, monkeypatch):
    def found(config=""):
        if config is not None:
            parties.found(config)
        room = ScriptRoom(parties)
        monkeypatch.setattr(supernode, "tasks", room.tasks)
        monkeypatch.setenv("LEDGER_HOME", str(parties.home("east").path))
        for name in ("_task_id", "_run_id", "_node_id"):
            monkeypatch.setattr(TaskIdentity, name, 1)
        return room, ledger.new_model("east")

    return found


def same(one, other):
    return one.keys() == other.keys() and all(torch.equal(one[name], other[name]) for name in one)


@pytest.mark.parametrize("config", ["", 'freeze = ["1"]'], ids=["whole", "frozen"])
def test_each_round_starts_from_the_recorded_model_and_the_script_ends_with_the_last(parties, found, config):
    _, model = found(config)
    model.requires_grad_()
    x, y = ledger.read("east", parties.folder / "east.npz")
    seen = {}
    for number in ledger.join("east", torch.nn.DataParallel(model)):
        seen[number - 1] = {name: tensor.clone() for name, tensor in model.state_dict().items()}
        for rows in torch.arange(len(y)).split(32):
            model.zero_grad()
            torch.nn.functional.cross_entropy(model(x[rows]), y[rows]).backward()
            torch.optim.SGD(model.parameters(), lr=0.05).step()
    seen[3] = model.state_dict()
    assert [same(seen[at], ledger.load_model(parties.run, at).module().state_dict()) for at in range(4)] == [
        True
    ] * 4
    assert any(not parameter.requires_grad for parameter in model.parameters()) == bool(config)
    assert parties.audit("east")["east"] > 900001 / 4


@pytest.mark.full
def test_a_pretrained_model_with_lora_under_the_trainer_and_into_a_second_year(parties, found, monkeypatch):
    import transformers

    from tests.tasks.made_up import federation, publish

    (folder := parties.folder / "data").mkdir()
    _, validation, _, own, *_ = federation("notes", folder)
    own, hub = folder / own.partition("=")[2], publish("bert", parties.folder / "hub", torch.float16)
    (parties.folder / "lora.toml").write_text(
        f'text = "text"\nlora = 4\nmodel = "{hub}"\nlearning_rate = 0.01'
    )
    for name in FOUNDERS:
        parties.enrol(name)
    prepare = ("coordinator", "federation", "prepare", "--validation", validation, "--rounds", 2)
    parties.command(*prepare, *(f"{name}.json" for name in FOUNDERS), "--out", "run", "--config", "lora.toml")
    shutil.rmtree(parties.folder / "hub")
    for name in FOUNDERS:
        assert "adapters of rank 4" in " ".join(parties.accept(name).out.split())
    monkeypatch.setattr(
        "tests.flower.parties.LocalTraining",
        lambda genesis, task, _, *rest: LocalTraining(genesis, task, own, *rest),
    )

    room, model = found(None)
    x, y = ledger.read("east", own)
    rows = [{name: part[at] for name, part in x.items()} | {"labels": y[at]} for at in range(len(y))]
    options = {"num_train_epochs": 1, "learning_rate": 0.01, "save_strategy": "no", "report_to": "none"}
    for _ in ledger.join("east", model):
        arguments = transformers.TrainingArguments(parties.folder / "trainer", **options)
        transformers.Trainer(model, arguments, train_dataset=rows).train()
    assert [len(block.admitted) for block in room.blocks] == [3, 3]
    parties.member("east", "model", "--format", "transformers", "-o", "tuned")
    tuned = transformers.AutoModelForSequenceClassification.from_pretrained(parties.folder / "tuned")
    assert torch.allclose(tuned(**x).logits, model.eval()(**x).logits, atol=1e-4)

    parties.command(*prepare, "--out", "second", "--previous", "run")
    shown = parties.member("east", "accept", "second/terms.json", "--yes").out
    assert "as your own copy shows" in " ".join(shown.split())
    assert torch.equal(ledger.load_model(parties.folder / "second").module()(**x).logits, model(**x).logits)


def test_a_loop_that_fails_sends_nothing_and_keeps_its_own_error(parties, found):
    room, model = found()

    def loop():
        for _ in ledger.join("east", model):
            raise RuntimeError("patient 4711")

    with pytest.raises(RuntimeError, match="4711"):
        loop()
    assert [absence.member for absence in room.blocks[0].absent] == ["east"]
    assert not parties.own("east").unrecorded(1).exists()


def test_a_script_stops_at_a_model_that_is_not_the_recorded_one(found):
    room, model = found()
    room.alter = lambda request: request.model_copy(update={"base": request.base[:-1] + b"\1"})
    with pytest.raises(ledger.Invalid, match="not the one that is recorded"):
        next(ledger.join("east", model))


def test_mistakes_are_named_before_anything_is_sent(parties, found):
    _, model = found()
    terms, more = parties.run / "terms.json", ledger.new_model("east")
    more.register_parameter("temperature", torch.nn.Parameter(torch.ones(1)))
    for arguments, options, says in [
        (("east", torch.nn.Linear(64, 10)), {}, "your model lacks a tensor"),
        (("east", more), {}, "trains the parameter temperature"),
        (("east", model.state_dict()), {}, "nn.Module"),
        (("eats", model), {}, "has no member eats"),
        (("east", model), {"terms": terms}, "give ledger_id"),
        (("east", model), {"terms": terms, "ledger_id": "0" * 64}, "not of the one that you named"),
    ]:
        with pytest.raises(ledger.InputError, match=says):
            ledger.join(*arguments, **options)


def test_a_script_accepts_terms_by_their_id(parties, found, monkeypatch):
    _, model = found()
    parties.enrol("west")
    monkeypatch.setenv("LEDGER_HOME", str(parties.home("west").path))
    ledger.join(
        "west", model, terms=parties.run / "terms.json", ledger_id=parties.own("east").terms().ledger.hex()
    )
    assert parties.own("west").terms() == parties.own("east").terms()


@pytest.mark.parametrize("library", SCRIPTS.values())
def test_an_example_needs_at_most_five_lines(library):
    lines = (EXAMPLE / f"with_{library}.py").read_text().splitlines()
    assert 0 < len([line for line in lines if "ledger" in line]) <= 5


@pytest.mark.full
def test_lightning_transformers_and_opacus_in_one_federation(parties, machines):
    for library in SCRIPTS.values():
        require(find_spec(library), f"{library} is not installed")
    shutil.copytree(EXAMPLE, parties.folder, dirs_exist_ok=True)
    assert python("make_data.py", cwd=parties.folder).status == 0
    for name in FOUNDERS:
        parties.enrol(name)
    prepare = ("prepare", "north.json", "south.json", "east.json", "--out", "run", "--config", "ledger.toml")
    parties.command(
        "coordinator", "federation", *prepare, "--address", f"127.0.0.1:{free_port()}", "--budget", "9000.01"
    )
    machines.coordinate(*(model := ("--model", "model.py:make_model")))
    for name, library in SCRIPTS.items():
        parties.accept(name)
        machines.spawn(name, sys.executable, f"with_{library}.py")
    machines.wait_for_all()
    assert min(parties.audit("east", *model).values()) > 0
    final = ledger.load_model(parties.run).module(f"{parties.folder}/{model[1]}").state_dict()
    assert [same(torch.load(parties.folder / f"{name}.pt"), final) for name in FOUNDERS] == [True] * 3
    last = parties.command("auditor", "show", "run", "--json").json["history"][3]
    assert (last["admitted"], last["accuracy"] > 0.8) == (3, True)

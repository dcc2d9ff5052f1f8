"""A member's data and its training, by the rules in genesis and with code that it has installed."""

from pathlib import Path

from fl_core.devices import choose_device
from fl_core.errors import InputError
from fl_core.models import ModelFile
from fl_core.readers.files import read_samples
from fl_core.tasks import task_of
from fl_core.tensorfile import Bytes
from fl_core.training import DeviceSamples, Trainer
from ledger.chain.blocks import Genesis
from ledger.chain.errors import Unproven
from ledger.flower.desk import Lesson
from ledger.run.scene import restore


class Learner:
    """Making one checks the data and the model, with no connection to anyone."""

    def __init__(self, genesis: Genesis, data: Path, model: str | None, device: str) -> None:
        self._genesis, self._device = genesis, choose_device(device)
        self._file = ModelFile.read(model) if model else None
        try:
            restore(genesis.model, genesis.task, self._file, None)
        except Unproven as finding:
            raise InputError(f"{finding.message}; read that file first, since it will run here") from finding
        self.samples = read_samples(genesis.task, data)
        if len(self.samples) < 2:
            raise InputError(f"{data} has one sample, and a member needs two")
        self._ready: tuple[Trainer, DeviceSamples] | None = None

    def train(self, lesson: Lesson) -> Bytes:
        if self._ready is None:
            genesis = self._genesis
            module = restore(genesis.model, genesis.task, self._file, lesson.frozen)
            trainer = Trainer(module, task_of(genesis.task), genesis.rules.training, self._device)
            self._ready = trainer, trainer.place(self.samples)
        trainer, placed = self._ready
        return trainer.train(lesson.base, placed, lesson.seed).data

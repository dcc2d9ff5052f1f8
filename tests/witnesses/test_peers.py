"""Other people's witnesses and verifiers."""

import os
import socket
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import pytest

from ledger.chain.errors import Unproven
from tests.flower.histories import play_two_histories
from tests.flower.parties import FOUNDERS, free_port
from tests.running import require
from tests.witnesses.mock import vkey

pytestmark = pytest.mark.full


def test_tlog_scales_verifies_the_final_checkpoint(parties, room, witnesses):
    require(find_spec("tlog_scales"), "tlog-scales is not installed")
    from tlog_scales.signing import Vkey, VkeySet
    from tlog_scales.tlog import Checkpoint

    room.play_out()
    keys = [parties.federation("witnesses").out.split()[-1], *(vkey(witness.name) for witness in witnesses)]
    checkpoint = Checkpoint.from_text((parties.run / "final.checkpoint").read_text())
    verified = VkeySet(*map(Vkey.from_string, keys)).verify(checkpoint.signatures, checkpoint)
    assert sorted(key.serialize() for key, _ in verified) == sorted(keys)


def test_aics_witness_cosigns_one_history_and_no_other(parties, empty_room):
    require(
        (program := Path(sys.executable).with_name("aics-witness")).exists(), "aics-witness is not installed"
    )
    environment = os.environ | {"AICS_WITNESS_CONFIG": str(parties.folder / "witness.json")}

    def aics(*arguments):
        return subprocess.check_output([program, *arguments], env=environment, text=True)

    key = next(word for word in aics("init", "--name", "w.example.org").split() if word.count("+") > 1)
    (parties.folder / "policy").write_text(
        f"witness w {key} http://127.0.0.1:{(port := free_port())}\nquorum w"
    )
    parties.found('witnesses = "policy"')
    *_, origin, _, log = parties.federation("witnesses").out.split()
    aics("add-log", "--origin", origin, "--vkey", log)
    with subprocess.Popen([program, "serve", "--listen", f"127.0.0.1:{port}"], env=environment) as server:
        try:
            while server.poll() is None:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.1)
            empty_room.start(*FOUNDERS)
            twin = play_two_histories(parties, empty_room)
            parties.audit("north")
            with empty_room.host(**twin) as other:
                for _ in range(3):
                    other.coordinator.close_round([])
                with pytest.raises(Unproven, match="w cosigned another history"):
                    other.finish()
        finally:
            server.terminate()

"""Files made to hurt the auditor. Each is audited in a process that has 2 GB and a few seconds of CPU."""

import json
import os
import shutil
import sqlite3
import struct
import sys
import zipfile
from contextlib import closing

import msgpack
import pytest

from fl_core.inputs import Arrays
from fl_core.samples import file_frame
from ledger.chain.blocks import ValidationSpec
from ledger.chain.encoding import encode
from ledger.chain.state import round_seed
from tests.audit.forging import LAST, Forger, assert_finds, changed, execute, identities, verify
from tests.running import ledger, python

#: Each case takes a `Forger`, and returns the source to audit unless that is the run folder.
CASES = {}

_CAPPED = """
import json, resource, signal, sys
resource.setrlimit(resource.RLIMIT_DATA, (2 * 10**9, 2 * 10**9))
from tests.running import ledger
from ledger.audit import auditor
import torchvision
results = {}
for name, source in json.loads(sys.argv[1]).items():
    print(name, file=sys.stderr, flush=True)
    signal.setitimer(signal.ITIMER_PROF, 5)  # its default action, and the alarm's, ends this process
    signal.alarm(120)
    results[name] = ledger("verify", source, "--device", "cpu")
print(json.dumps(results))
"""


def hostile(says):
    def register(build):
        CASES[build.__name__] = build, says
        return build

    return register


def script(forger, text):
    with closing(sqlite3.connect(forger.run / "ledger.db")) as database:
        database.executescript(text)


def replace_table(forger, definition):
    script(forger, f"ALTER TABLE blocks RENAME TO hidden; {definition}")


def last_block(forger, body):
    forger.write([*forger.blocks[:LAST], body])


def bundle_with(forger, name, data, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path := forger.run / "bundle", "w", compression) as archive:
        info = zipfile.ZipInfo(name)
        padding = -(30 + len(name) + 4) % 64
        info.extra, info.compress_type = struct.pack("<HH", 0xD935, padding) + bytes(padding), compression
        archive.writestr(info, data)
    return path


def exported(forger):
    assert ledger("export", forger.run, "-o", forger.run / "bundle").status == 0
    return forger.run / "bundle"


@hostile("storage: ")
def a_truncated_database(forger):
    os.truncate(path := forger.run / "ledger.db", path.stat().st_size // 2)


@hostile("not a database")
def text_in_place_of_the_database(forger):
    (forger.run / "ledger.db").write_text("hello " * 1000)


@hostile("not a plain table")
def an_endless_view_in_place_of_the_table(forger):
    endless = "WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n) SELECT i, x'', x'' FROM n"
    replace_table(forger, f"CREATE VIEW blocks(height, body, signature) AS {endless}")


@hostile("not a plain table")
def a_computed_column(forger):
    columns = "height INTEGER PRIMARY KEY, body AS (zeroblob(1000000000)), signature"
    replace_table(forger, f"CREATE TABLE blocks({columns})")


@hostile("not a plain table")
def a_table_that_can_hide_rows_without_a_height(forger):
    columns = "height INT PRIMARY KEY, body, signature"
    replace_table(forger, f"CREATE TABLE blocks({columns}); INSERT INTO blocks SELECT * FROM hidden")


@hostile("schema is too large")
def a_schema_without_end(forger):
    views = "SELECT 'view', 'v' || i, 'v' || i, 0, 'CREATE VIEW v' || i || ' AS SELECT 1' FROM n"
    numbers = "WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n LIMIT 50000)"
    script(forger, f"PRAGMA writable_schema=ON; {numbers} INSERT INTO sqlite_master {views}")


@hostile("storage: ")
def a_huge_row(forger):
    execute(forger.run, "UPDATE blocks SET body = zeroblob(5000000) WHERE height = 1")


@hostile("does not hold a body")
def a_number_for_a_body(forger):
    execute(forger.run, "UPDATE blocks SET body = 7 WHERE height = 1")


@hostile("WAL mode")
def a_database_in_wal_mode(forger):
    execute(forger.run, "PRAGMA journal_mode=WAL")


@hostile("WAL mode")
def a_write_ahead_log_beside_the_database(forger):
    (forger.run / "ledger.db-wal").write_bytes(bytes(100))


@hostile("journal is not a plain file")
def a_pipe_for_a_journal(forger):
    os.mkfifo(forger.run / "ledger.db-journal")


@hostile("journal is not a plain file")
def a_link_for_a_journal(forger):
    (forger.run / "ledger.db-journal").symlink_to("ledger.db")


@hostile("encoding: ")
def a_huge_length_field(forger):
    last_block(forger, b"\x81\xa4type\xc6\xff\xff\xff\xff")


@hostile("encoding: ")
def a_huge_array(forger):
    last_block(forger, b"\x81\xa4type\xdd\x7f\xff\xff\xff")


@hostile("encoding: ")
def deep_nesting(forger):
    last_block(forger, b"\x91" * 10**6)


@hostile("encoding: ")
def nested_long_arrays(forger):
    last_block(forger, b"\xdc\x27\x10" * 10**6)


@hostile("encoding: ")
def millions_of_faults_in_one_block(forger):
    fields = forger.blocks[LAST].model_dump() | {"scores": [{"without_folds": [[]] * 10_000}] * 400}
    last_block(forger, msgpack.packb(fields))


@hostile("encoding: ")
def millions_of_faults_in_the_scores_of_the_papers_game(forger):
    fields = forger.blocks[LAST].model_dump() | {"scores": [{"work": 0, "shapley": [[]] * 10_000}] * 400}
    last_block(forger, msgpack.packb(fields))


@hostile("block 0: ")
def a_rule_with_a_billion_digits(forger):
    fields = forger.blocks[0].model_dump()
    fields["rules"]["payout"]["base_fee"] = "1e-999999999"
    forger.write([msgpack.packb(fields)])


@hostile("spec: ")
def a_model_of_terabytes(forger):
    forger.write([changed(forger.blocks[0], "model.tensors.0.shape", (2**30,) * 8)])


@hostile("not those of the model")
def a_built_in_model_of_gigabytes(forger):
    shape = (1, 512, 512)
    header, size = file_frame(1, shape)
    genesis = forger.with_task({"inputs": Arrays(shape=shape), "pots": (0, 0, 0)})
    validation = ValidationSpec(digest=forger.put(header.ljust(size, b"\0")), samples=1, shape=shape)
    forger.write([changed(changed(genesis, "validation", validation), "model.name", "regnet_y_128gf")])


def task_of(forger, data):
    forger.write([changed(forger.blocks[0], "task.digest", forger.put(data))])


@hostile("task: ")
def a_task_nested_deeply(forger):
    task_of(forger, b"\x91" * 10**6)


@hostile("task: ")
def millions_of_faults_in_a_task(forger):
    fields = msgpack.unpackb(forger.blob(forger.blocks[0].task.digest))
    fields["task"]["inputs"] = {
        "kind": "table",
        "columns": [{"kind": "categories", "categories": [[]] * 10_000}] * 400,
    }
    task_of(forger, msgpack.packb(fields))


@hostile("blob: ")
def a_sparse_task_of_a_hundred_gigabytes(forger):
    os.truncate(forger.run / "blobs" / forger.blocks[0].task.digest.hex(), 10**11)


@hostile("blob: ")
def sparse_notes_of_a_hundred_gigabytes(forger):
    os.truncate(forger.run / "blobs" / forger.blocks[1].notes.hex(), 10**11)


@hostile("wrong shape, not admitted")
def a_tensor_header_that_asks_for_terabytes(forger):
    header = json.dumps({"w": {"dtype": "F32", "shape": [2**42], "data_offsets": [0, 2**44]}}).encode()
    data, last = struct.pack("<Q", len(header)) + header, forger.blocks[LAST]
    sent = identities()["client-1"].submit(forger.write(forger.blocks[:LAST]).call(), data)
    last = changed(changed(last, "updates.0.digest", forger.put(data)), "updates.0.signature", sent.signature)
    last_block(forger, changed(last, "seed", round_seed(last.secret, last.updates)))


@hostile("blob: ")
def a_sparse_blob_of_a_hundred_gigabytes(forger):
    os.truncate(forger.run / "blobs" / forger.blocks[1].measurements.hex(), 10**11)


@hostile("printable text")
def terminal_escapes_in_a_name(forger):
    forger.write([changed(forger.blocks[0], "members.0.name", "\x1b]0;owned\x07\x1b[2J")])


@hostile("\\x1b[2J\\u202e")
def terminal_escapes_in_a_payee(forger):
    forger.write([*forger.blocks[:3], changed(forger.blocks[3], "payments.0.member", "\x1b[2J\u202e")])


@hostile("\\x1b[2J")
def terminal_escapes_in_a_field_name(forger):
    last_block(forger, msgpack.packb(forger.blocks[LAST].model_dump() | {"\x1b[2J": 1}))


@hostile("unexpected or repeated entry")
def a_bundle_that_climbs_out(forger):
    return bundle_with(forger, "../escaped", b"")


@hostile("compressed")
def a_zip_bomb(forger):
    return bundle_with(forger, "blocks", bytes(2**25), zipfile.ZIP_DEFLATED)


@hostile("claims 4294967295 bytes")
def a_huge_frame_in_a_bundle(forger):
    return bundle_with(forger, "blocks", b"\xff" * 100)


@hostile("cut short")
def half_a_frame_in_a_bundle(forger):
    signed = forger.sign(encode(forger.blocks[0]))
    return bundle_with(
        forger, "blocks", struct.pack(">I", len(signed.body)) + signed.signature + signed.body + b"0"
    )


@hostile("outside the file")
def a_bundle_entry_larger_than_the_bundle(forger):
    data = bytearray((path := bundle_with(forger, "blocks", b"")).read_bytes())
    struct.pack_into("<II", data, 18, 2**31, 2**31)
    path.write_bytes(data)
    return path


@hostile("no blocks")
def a_zip_directory_of_millions_of_entries(forger):
    whole = (path := bundle_with(forger, "blocks", b"")).read_bytes()
    start, entry = whole.index(b"PK\x01\x02"), b"PK\x01\x02".ljust(46, b"\0")
    end = struct.pack("<4s8xIIH", b"PK\x05\x06", len(entry) * 2 * 10**6, start, 0)
    path.write_bytes(whole[:start] + entry * 2 * 10**6 + end)
    return path


@hostile("not a whole bundle")
def a_truncated_bundle(forger):
    os.truncate(path := exported(forger), path.stat().st_size - 100)
    return path


@hostile("not a whole bundle")
def an_empty_file(forger):
    (path := forger.run / "bundle").touch()
    return path


@pytest.fixture(scope="module")
def outcomes(honest, tmp_path_factory):
    """One capped process audits them all, because loading torch takes longer than any of them."""
    if sys.platform != "linux":
        pytest.skip("only Linux enforces the memory cap")
    folder = tmp_path_factory.mktemp("hostile")
    sources = {"honest": honest}
    for name, (build, _) in CASES.items():
        run = shutil.copytree(honest, folder / name)
        sources[name] = build(Forger(run)) or run
    done = python("-c", _CAPPED, json.dumps(sources, default=str), cwd=folder)
    shutil.rmtree(folder)
    assert done.status == 0, done.err
    return done.json


def test_each_hostile_file_gets_a_clear_error(outcomes):
    assert outcomes["honest"][0] == 0
    for name, (_, says) in CASES.items():
        status, out, err = outcomes[name]
        assert (status, says in out, err) == (1, True, ""), (name, out)
        assert out.replace("\n", "").isprintable()
        assert len(out) < 1000


def test_a_journal_cannot_make_the_auditor_delete_a_file(run, tmp_path):
    """Rolling back a journal ends with deleting the super-journal that it names."""
    (precious := tmp_path / "precious").write_text("the auditor's own file")
    magic, name, pages = (
        bytes.fromhex("d9d505f920a163d7"),
        bytes(precious),
        execute(run, "PRAGMA page_count")[0][0],
    )
    header = (magic + struct.pack(">5I", 0, 0, pages, 512, 4096)).ljust(512, b"\0")
    pointer = struct.pack(">I", 2**30 // 4096 + 1) + name + struct.pack(">II", len(name), sum(name)) + magic
    (run / "ledger.db-journal").write_bytes(header + pointer)
    result = verify(run, "--level", "chain")
    assert precious.exists()
    assert_finds(result, "storage", 0, says="names another file")


def test_a_round_of_more_updates_than_the_usual_limit_of_open_files(honest):
    code = """
import resource, sys
from ledger.storage.locate import open_source
from ledger.storage.source import read_chain
resource.setrlimit(resource.RLIMIT_NOFILE, (256, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
with open_source(sys.argv[1]) as source:
    model = read_chain(source).model
    print(len([source.blob(model) for _ in range(1000)]))
"""
    assert python("-c", code, honest).out == "1000\n"

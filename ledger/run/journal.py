"""What this key has signed for one ledger. It is in `LEDGER_HOME`, which restoring a run cannot undo."""

from ledger.chain.blocks import Signed
from ledger.chain.files import durable
from ledger.home import Home


class Journal:
    def __init__(self, home: Home, ledger_id: bytes) -> None:
        self.folder = home.folder("runs", ledger_id.hex())

    def last_signed(self) -> tuple[int, Signed] | None:
        if not (path := self.folder / "last-signed").exists():
            return None
        data = path.read_bytes()
        return int.from_bytes(data[:8]), Signed(data[72:], data[8:72])

    def record(self, height: int, block: Signed) -> None:
        with durable(self.folder / "last-signed") as file:
            file.write(height.to_bytes(8) + block.signature + block.body)

    def memo(self) -> str | None:
        path = self.folder / "memo"
        return path.read_text() if path.exists() else None

    def keep_memo(self, text: str) -> None:
        with durable(self.folder / "memo") as file:
            file.write(text.encode())

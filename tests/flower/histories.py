"""A coordinator that keeps two histories."""

import shutil


def second_history(parties):
    """A copy of the run and of the coordinator's home, so that its journal does not stop it."""
    shutil.copytree(parties.run, parties.folder / "other")
    shutil.copytree(parties.home("coordinator").path, parties.home("twin").path)
    return {"run": parties.folder / "other", "home": "twin", "turnout": "0.1"}


def play_two_histories(parties, room):
    """East is kept apart from the others. Returns the second history's options for `room.host`."""
    twin = second_history(parties)
    room.stop("east")
    room.play_out()
    for name in ("north", "south"):
        room.stop(name)
    room.start("east")
    return twin

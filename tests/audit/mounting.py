"""Running `ledger` on a really read-only or really small file system, which only that process can see."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.running import ROOT

_CANNOT_MOUNT = 77
_SCRIPT = f"""
import json, subprocess, sys
from tests.running import ledger
mounts, commands = json.loads(sys.argv[1])
if any(subprocess.call(["mount", *mount]) for mount in mounts):
    sys.exit({_CANNOT_MOUNT})
results = []
for command in commands:
    if command[0] == "mount":
        subprocess.check_call(command)
    else:
        result = ledger(*command)
        results.append((result.status, result.out + result.err))
print(json.dumps(results))
"""


def ledger_with_mounts(mounts, commands, home):
    """The status and the output of each command. One that starts with "mount" changes a mount instead."""
    private = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*private, "true"], capture_output=True).returncode:
        pytest.skip("this system gives no private mount namespace")
    command = [*private, sys.executable, "-c", _SCRIPT, json.dumps([mounts, commands], default=str)]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | {"LEDGER_HOME": str(home)}, capture_output=True)
    if done.returncode == _CANNOT_MOUNT:
        pytest.skip("this system allows no mounts")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)

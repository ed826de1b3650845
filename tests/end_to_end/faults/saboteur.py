"""`python saboteur.py BLOW ARGUMENTS...` runs gatecast, and strikes at a chosen moment.

Moments are counted in events of the orchestrator, not in seconds. So a seed means the same on a
busy machine, and the few milliseconds of publishing get their share.
"""

import json
import os
import signal
import sys
import threading
import time
from collections import Counter
from contextlib import suppress

import psutil

from gatecast.cli import main

CHANGES = ("os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.symlink", "shutil.copyfile")


def kind_of(event, arguments):
    if event == "socket.__new__":
        return "workers"
    if event in CHANGES or (event == "open" and arguments[2] & os.O_TRUNC):
        named = " ".join(map(str, arguments[:2]))
        places = {"/custom": "output", "/store/": "store", "/reports": "pages"}
        return next((kind for part, kind in places.items() if part in named), None)
    return None


def victims(name):
    me = psutil.Process()
    with suppress(psutil.NoSuchProcess):
        workers = me.children()
        return {
            "worker": workers,
            "child": [child for worker in workers for child in worker.children()],
            "orchestrator and worker": [*workers, me],
        }.get(name, [me])
    return []


def strike(victim, delay, diary):
    time.sleep(delay)
    while not (found := victims(victim)):
        time.sleep(0.002)
    os.write(diary, b"struck\n")
    for process in found:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(signal.SIGINT if victim == "ctrl-c" else signal.SIGKILL)


def watch(blow):
    counts, diary = Counter(), os.open(blow["diary"], os.O_WRONLY | os.O_CREAT | os.O_TRUNC)

    def audit(event, arguments):
        if kind := kind_of(event, arguments):
            os.write(diary, f"{kind}\n".encode())
            counts[kind] += 1
            if (kind, counts[kind]) == (blow["kind"], blow["number"]):
                plan = (blow["victim"], blow["delay"], diary)
                if blow["delay"]:
                    threading.Thread(target=strike, args=plan, daemon=True).start()
                else:
                    strike(*plan)

    sys.addaudithook(audit)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    watch(json.loads(sys.argv.pop(1)))
    main()

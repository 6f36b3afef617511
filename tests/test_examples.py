import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from support import clip, encoded, silence, with_pauses

ROOT = Path(__file__).parent.parent
PIPECAT = ROOT / ".venv-pipecat/bin/python"


def run(python, example, address, samples, tmp_path):
    (recording := tmp_path / "a.wav").write_bytes(encoded(samples))
    command = [python, ROOT / "examples" / example, address, recording]
    return subprocess.check_output(command, encoding="utf-8", timeout=120).splitlines()


def test_a_call_becomes_a_dialogue(server, tmp_path):
    agent = np.concatenate([clip("window"), silence(4), clip("window")])
    caller = np.zeros_like(agent)
    caller[len(clip("window")) :][: len(clip("tuhao"))] = clip("tuhao")
    lines = run(
        sys.executable, "call_dialogue.py", server.address, np.stack([agent, caller], 1), tmp_path
    )
    asks = [
        f"Agent: {text}." for text in ("Please open the window", "Turn off the light", "Thank you")
    ]
    assert [line[6:] for line in lines] == [*asks, "Caller: 除却土豪式的生意属性之外。", *asks]


@pytest.mark.skipif(not PIPECAT.exists(), reason="needs `make .venv-pipecat/.installed`")
def test_pipecats_own_service_hears_turns(server, tmp_path):
    url, speech = f"ws://{server.http}/v1/realtime", with_pauses(["window"] * 2)
    turn = [
        "(the caller speaks, so the agent stops)",
        "Please open the window. Turn off the light. Thank you.",
    ]
    assert run(PIPECAT, "pipecat_input.py", url, speech, tmp_path) == turn * 2

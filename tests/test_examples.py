import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from support import clip, encoded, silence, with_pauses

ROOT = Path(__file__).parent.parent
PIPECAT = ROOT / ".venv-pipecat/bin/python"


def command(python, example, address, samples, tmp_path):
    (recording := tmp_path / "a.wav").write_bytes(encoded(samples))
    return [python, "-u", ROOT / "examples" / example, address, recording]


def test_a_call_becomes_a_dialogue(server, tmp_path):
    agent = np.concatenate([clip("window"), silence(4), clip("window")])
    caller = np.zeros_like(agent)
    caller[len(clip("window")) :][: len(clip("tuhao"))] = clip("tuhao")
    call = np.stack([agent, caller], 1)
    example = command(sys.executable, "call_dialogue.py", server.address, call, tmp_path)
    lines = subprocess.check_output(example, encoding="utf-8").splitlines()
    asks = [
        f"Agent: {text}." for text in ("Please open the window", "Turn off the light", "Thank you")
    ]
    assert [line[6:] for line in lines] == [*asks, "Caller: 除却土豪式的生意属性之外。", *asks]


@pytest.mark.skipif(not PIPECAT.exists(), reason="needs `make .venv-pipecat/.installed`")
def test_pipecats_own_service_hears_turns(server, tmp_path):
    # The example hangs up soon after its recording, however far a busy server has got.
    speech = np.concatenate([with_pauses(["window"] * 2), silence(120)])
    url = f"ws://{server.http}/v1/realtime"
    example = command(PIPECAT, "pipecat_input.py", url, speech, tmp_path)
    turn = [
        "(the caller speaks, so the agent stops)\n",
        "Please open the window. Turn off the light. Thank you.\n",
    ]
    with subprocess.Popen(example, stdout=subprocess.PIPE, encoding="utf-8") as process:
        lines = [process.stdout.readline() for _ in turn * 2]
        process.kill()
    assert lines == turn * 2

    example = command(PIPECAT, "pipecat_input.py", url, silence(0.1), tmp_path)
    assert subprocess.check_output(example) == b""

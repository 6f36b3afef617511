"""A Pipecat agent's speech input. A recording stands in for the caller, and print for the agent.

pip install 'pipecat-ai[openai]'
python pipecat_input.py ws://127.0.0.1:8080/v1/realtime caller.wav
"""

import asyncio
import os
import sys

import soundfile
from pipecat.frames.frames import (
    EndFrame,
    Frame,
    InputAudioRawFrame,
    ProposedUserStartedSpeakingFrame,
    TranscriptionFrame,
)
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineParams, PipelineWorker
from pipecat.processors.frame_processor import FrameDirection, FrameProcessor
from pipecat.services.openai.stt import OpenAIRealtimeSTTService
from pipecat.workers.runner import WorkerRunner


class Agent(FrameProcessor):
    async def process_frame(self, frame: Frame, direction: FrameDirection) -> None:
        await super().process_frame(frame, direction)
        if isinstance(frame, ProposedUserStartedSpeakingFrame):
            print("(the caller speaks, so the agent stops)")
        elif isinstance(frame, TranscriptionFrame):
            print(frame.text)
        await self.push_frame(frame, direction)


async def main(url: str, recording: str) -> None:
    speech_input = OpenAIRealtimeSTTService(
        base_url=url,
        api_key=os.environ.get("PARASERVE_API_KEY", "unused"),
        turn_detection={"type": "server_vad"},
    )
    samples, rate = soundfile.read(recording, dtype="int16")
    params = PipelineParams(audio_in_sample_rate=rate)
    worker = PipelineWorker(Pipeline([speech_input, Agent()]), params=params, enable_rtvi=False)

    @worker.event_handler("on_pipeline_started")
    async def speak(*_: object) -> None:
        audio, size = samples.tobytes() + bytes(6 * rate), rate // 25  # Three seconds of silence.
        for start in range(0, len(audio), size):
            await asyncio.sleep(0.02)
            await worker.queue_frame(InputAudioRawFrame(audio[start : start + size], rate, 1))
        await worker.queue_frame(EndFrame())

    runner = WorkerRunner()
    await runner.add_workers(worker)
    await runner.run()


asyncio.run(main(*sys.argv[1:]))

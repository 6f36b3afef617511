"""Where a command sends its audio: to a server, or to models in this process."""

from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import IO, Protocol

from paraserve.errors import SetupError
from paraserve.settings import EngineOptions
from paraserve.types import (
    Config,
    Credentials,
    LiveOptions,
    ModelInfo,
    Packet,
    Progress,
    Transcript,
    Update,
)


class Backend(Protocol):
    async def models(self) -> list[ModelInfo]: ...

    async def recognize(self, audio: bytes | IO[bytes], config: Config) -> Transcript: ...

    def recognize_with_progress(
        self, audio: IO[bytes], config: Config
    ) -> AsyncGenerator[Progress]: ...

    def stream(
        self, packets: AsyncIterable[Packet], config: Config, options: LiveOptions
    ) -> AsyncGenerator[Update]: ...


@asynccontextmanager
async def open_backend(
    server: str | None,
    models: list[str],
    config: Config,
    options: EngineOptions,
    credentials: Credentials,
) -> AsyncIterator[tuple[Backend, str]]:
    """Also gives the model name that requests should carry. `config` is what they will ask for."""
    if server:
        if len(models) > 1:
            raise SetupError("With --server, --model names one of that server's models.")
        from paraserve.client import AsyncClient

        async with AsyncClient(server, credentials) as client:
            yield client, models[0] if models else ""
    else:
        from paraserve.cli import model_choice
        from paraserve.serving.local import LocalBackend, open_service

        models = model_choice.speech_models(models, config.languages)
        options = replace(options, punctuation_model=model_choice.punctuation_model(models, config))
        with open_service(models, options) as service:
            yield LocalBackend(service), ""

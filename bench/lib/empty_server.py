"""A gRPC server that only reads and answers: the least that a host can cost."""

import sys

import grpc

from paraserve import process
from paraserve.api.grpc.calls import Context
from paraserve.v1 import speech_pb2 as pb
from paraserve.v1 import speech_pb2_grpc

PACKETS_PER_INTERIM = 6


class Empty(speech_pb2_grpc.SpeechServicer):
    async def ListModels(self, _: object, context: Context) -> pb.ListModelsResponse:
        return pb.ListModelsResponse()

    async def Recognize(self, _: object, context: Context) -> pb.RecognizeResponse:
        return pb.RecognizeResponse()

    async def StreamingRecognize(self, _: object, context: Context) -> None:
        count = 0
        while await context.read():
            count += 1
            if count % PACKETS_PER_INTERIM == 0:
                await context.write(pb.StreamingRecognizeResponse())


async def serve(address: str) -> None:
    """Several processes can share the address."""
    server = grpc.aio.server()
    speech_pb2_grpc.add_SpeechServicer_to_server(Empty(), server)
    server.add_insecure_port(address)
    await server.start()
    print("ready", flush=True)
    await server.wait_for_termination()


if __name__ == "__main__":
    process.run_loop(serve(sys.argv[1]))

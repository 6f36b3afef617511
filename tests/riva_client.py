"""Calls a server with nvidia-riva-client, in that package's own environment. Prints JSON."""

import json
import sys
import threading

import grpc
import riva.client
from google.protobuf.json_format import MessageToDict, ParseDict
from riva.client.proto import riva_asr_pb2


def call(address, kind, file=None, config=None, key=None, packets_before_an_answer=None):
    metadata = [["function-id", "unused"], ["authorization", f"Bearer {key}"]] if key else None
    service = riva.client.ASRService(riva.client.Auth(uri=address, metadata_args=metadata))
    settings = ParseDict(config or {}, riva.client.RecognitionConfig())
    if kind == "list":
        request = riva_asr_pb2.RivaSpeechRecognitionConfigRequest()
        return [service.stub.GetRivaSpeechRecognitionConfig(request)]
    if kind == "file":
        with open(file, "rb") as audio:
            return [service.offline_recognize(audio.read(), settings)]
    streaming = riva.client.StreamingRecognitionConfig(config=settings, interim_results=True)
    answered = threading.Event()

    def packets(chunks):
        for index, chunk in enumerate(chunks):
            if index == packets_before_an_answer:
                answered.wait(60)
            yield chunk

    responses = []
    with riva.client.AudioChunkFileIterator(file, 1600) as chunks:
        for response in service.streaming_response_generator(packets(chunks), streaming):
            responses.append(response)
            answered.set()
    return responses


def answer(request):
    try:
        return [MessageToDict(each, preserving_proto_field_name=True) for each in call(**request)]
    except grpc.RpcError as error:
        return f"{error.code().name}: {error.details()}"


if __name__ == "__main__":
    print(json.dumps([answer(request) for request in json.load(sys.stdin)]))

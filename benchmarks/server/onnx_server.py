"""MiniLM in ONNX Runtime, behind a FastAPI handler that batches: python onnx_server.py MODEL TOKENIZER PORT

Its head is random, since only its time counts. It checks no key, and keeps no log.
"""

import asyncio
import sys
from contextlib import asynccontextmanager

import numpy as np
import onnxruntime
import uvicorn
from fastapi import FastAPI
from tokenizers import Tokenizer

LABELS, WIDTH = 150, 384
BATCH = 8
"""Waiting texts go in batches of like length. In one batch, their padding would halve the speed."""
session, tokenizer = onnxruntime.InferenceSession(sys.argv[1]), Tokenizer.from_file(sys.argv[2])
tokenizer.enable_padding()
head = np.random.default_rng(0).normal(size=(WIDTH, LABELS)).astype(np.float32)
queue = asyncio.Queue()


def classify(texts):
    encoded = tokenizer.encode_batch(texts)
    ids, mask = np.array([row.ids for row in encoded]), np.array([row.attention_mask for row in encoded])
    inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
    return (session.run(None, inputs)[0][:, 0] @ head).argmax(1).tolist()


async def answer_batches():
    while True:
        batch = [await queue.get()]
        while not queue.empty():
            batch.append(queue.get_nowait())
        batch.sort(key=lambda request: len(request[0]))
        for start in range(0, len(batch), BATCH):
            texts, futures = zip(*batch[start : start + BATCH], strict=True)
            for future, label in zip(futures, await asyncio.to_thread(classify, list(texts)), strict=True):
                future.set_result(label)


@asynccontextmanager
async def lifespan(_):
    task = asyncio.create_task(answer_batches())
    yield
    task.cancel()


app = FastAPI(lifespan=lifespan)
app.get("/health")(lambda: {})


@app.post("/v1/chat/completions")
async def complete(body: dict):
    future = asyncio.get_running_loop().create_future()
    queue.put_nowait((body["messages"][-1]["content"], future))
    return {"choices": [{"message": {"role": "assistant", "content": str(await future)}}]}


if __name__ == "__main__":
    uvicorn.run(app, port=int(sys.argv[3]), log_level="error")

"""The baseline of `benchmarks.server.serving`: a plain FastAPI handler around a transformers pipeline."""

import argparse

import uvicorn
from fastapi import FastAPI
from transformers import pipeline


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "prompt"):
        parser.add_argument(name)
    parser.add_argument("port", type=int)
    parser.add_argument("tokens", type=int, help="the longest answer; 0 for a classifier")
    given = parser.parse_args()
    pipe = pipeline(
        "text-generation" if given.tokens else "text-classification", given.model, dtype="float32"
    )
    app = FastAPI()

    @app.post("/threads/v1/chat/completions")
    def complete(body: dict):
        text = body["messages"][-1]["content"]
        if given.tokens:
            chat = [{"role": "user", "content": given.prompt.format(input=text)}]
            (found,) = pipe(chat, max_new_tokens=given.tokens, do_sample=False)
            answer = found["generated_text"][-1]["content"].strip()
        else:
            answer = pipe(text)[0]["label"]
        return {"choices": [{"message": {"role": "assistant", "content": answer}}]}

    @app.post("/serial/v1/chat/completions")
    async def complete_in_turn(body: dict):
        return complete(body)

    app.get("/health")(lambda: {})
    uvicorn.run(app, port=given.port, log_level="error")


if __name__ == "__main__":
    main()

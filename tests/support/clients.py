"""Other libraries' clients, with their defaults: python clients.py URL KEY QUESTION prints the replies."""

import json
import os
import sys

os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"  # Or its import would download a list of prices.

import litellm
from langchain_openai import ChatOpenAI, OpenAI
from llama_index.core.llms import ChatMessage
from llama_index.llms.openai_like import OpenAILike

url, key, question = sys.argv[1:]
chain = {"model": "any", "base_url": url, "api_key": key}
index = {"model": "any", "api_base": url, "api_key": key}
lite = index | {"model": "openai/any"}
turns = [{"role": "user", "content": question}]
tool = {"name": "look", "description": "Look it up.", "parameters": {"type": "object", "properties": {}}}
through_responses = ChatOpenAI(**chain, use_responses_api=True)
replies = {
    "LangChain": ChatOpenAI(**chain).invoke(question).text,
    "LangChain, streamed": "".join(chunk.text for chunk in ChatOpenAI(**chain).stream(question)),
    "LangChain, with a tool": ChatOpenAI(**chain).bind_tools([tool]).invoke(question).text,
    "LangChain, responses": through_responses.invoke(question).text,
    "LangChain, streamed responses": "".join(chunk.text for chunk in through_responses.stream(question)),
    "LangChain, completions, sampled": OpenAI(**chain).invoke(question),
    "LlamaIndex, completions, sampled": OpenAILike(**index).complete(question).text,
    "LlamaIndex, streamed completions, sampled": list(OpenAILike(**index).stream_complete(question))[-1].text,
    "LlamaIndex, sampled": OpenAILike(**index, is_chat_model=True)
    .chat([ChatMessage(question)])
    .message.content,
    "LiteLLM": litellm.completion(**lite, messages=turns).choices[0].message.content,
    "LiteLLM, streamed": "".join(
        chunk.choices[0].delta.content or ""
        for chunk in litellm.completion(**lite, messages=turns, stream=True)
    ),
    "LiteLLM, responses": litellm.responses(**lite, input=question).output_text,
}
print(json.dumps(replies))

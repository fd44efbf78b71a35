"""The plain transformers loop that evolvesim is compared with, in a process of its own.

It imports nothing of evolvesim. It gets token ids, pads each batch to its longest row, trains the same
weights on the same rows with fused AdamW, and otherwise keeps the defaults of torch and transformers.
"""

import json
import sys
import time
from contextlib import redirect_stdout

import torch
import transformers
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence

IGNORED = -100


def stack(rows, padding, side="right"):
    tensors = list(map(torch.tensor, rows))
    return pad_sequence(tensors, batch_first=True, padding_value=padding, padding_side=side)


def encoded(rows, side="right"):
    return {"input_ids": stack(rows, 0, side), "attention_mask": stack([[1] * len(r) for r in rows], 0, side)}


def column(rows, name):
    return [row[name] for row in rows]


class Seq2Seq:
    def __init__(self, job):
        self.job = job
        self.model = transformers.AutoModelForSeq2SeqLM.from_pretrained(job["model"], dropout_rate=0.0)

    def loss(self, rows):
        labels = stack(column(rows, "targets"), IGNORED)
        return self.model(**encoded(column(rows, "inputs")), labels=labels).loss

    def answer(self, prompts):
        return self.model.generate(**encoded(prompts), max_new_tokens=self.job["answer_tokens"])[:, 1:]


class Causal:
    def __init__(self, job):
        self.job = job
        self.model = transformers.AutoModelForCausalLM.from_pretrained(job["model"], dtype=torch.float32)
        if job["lora"]["rank"]:
            import peft

            settings = {"r": job["lora"]["rank"], "lora_alpha": job["lora"]["alpha"]}
            torch.manual_seed(0)
            peft.inject_adapter_in_model(peft.LoraConfig(**settings, target_modules="all-linear"), self.model)

    def loss(self, rows):
        labels = stack([[IGNORED] * len(row["inputs"]) + row["targets"] for row in rows], IGNORED)
        batch = encoded([row["inputs"] + row["targets"] for row in rows])
        return self.model(**batch, labels=labels, use_cache=False).loss

    def answer(self, prompts):
        written = self.model.generate(**encoded(prompts, "left"), max_new_tokens=self.job["answer_tokens"])
        return written[:, max(map(len, prompts)) :]


class Classifier:
    """Its head has spare rows, of which the first `labels` are in use."""

    def __init__(self, job):
        self.model = transformers.AutoModelForSequenceClassification.from_pretrained(job["model"])
        head = self.model.classifier
        self.labels = head.out_features
        for values in head.parameters():
            spare = [values.data.mean(0, keepdim=True)] * (job["most_labels"] - self.labels)
            values.data = torch.cat([values.data, *spare])

    def logits(self, prompts):
        return self.model(**encoded(prompts)).logits[:, : self.labels]

    def loss(self, rows):
        return cross_entropy(self.logits(column(rows, "inputs")), torch.tensor(column(rows, "targets"))[:, 0])

    def answer(self, prompts):
        return self.logits(prompts).argmax(1, keepdim=True)


def load(job):
    side = {"seq2seq": Seq2Seq, "causal": Causal, "classifier": Classifier}[job["kind"]](job)
    for name, weights in side.model.named_parameters():
        weights.requires_grad_(name in job["trained"])
    return side


def parameter_groups(model, job):
    groups = {}
    for name, weights in model.named_parameters():
        if weights.requires_grad:
            lr = job["head_lr"] if name.startswith("classifier.") else job["lr"]
            groups.setdefault((lr, 0.01 if weights.dim() > 1 else 0.0), []).append(weights)
    return [{"params": group, "lr": lr, "weight_decay": decay} for (lr, decay), group in groups.items()]


class Loop:
    def __init__(self, job):
        self.side, self.size = load(job), job["serve_size"]
        self.optimizer = torch.optim.AdamW(parameter_groups(self.side.model, job), fused=True)
        self.trained = [weights for weights in self.side.model.parameters() if weights.requires_grad]
        self.first = [weights.detach().clone() for weights in self.trained]

    def play(self, episodes):
        """In each episode, serve the queries, take the given steps, and ask the errors again."""
        answers, started = [], time.perf_counter()
        for episode in episodes:
            answers += self.answer(episode["queries"])
            self.side.labels = episode["labels"]
            for step in episode["steps"]:
                self.step(step)
            answers += self.answer(episode["errors"])
        seconds = time.perf_counter() - started
        shifts = [(now - then).norm().item() for now, then in zip(self.trained, self.first, strict=True)]
        return {"seconds": seconds, "answers": answers, "shift": torch.tensor(shifts).norm().item()}

    def step(self, errors_and_replay):
        self.side.model.train()
        for rows in filter(None, errors_and_replay):
            self.side.loss(rows).backward()
        torch.nn.utils.clip_grad_norm_(self.trained, 1.0)
        self.optimizer.step()
        self.optimizer.zero_grad()

    @torch.inference_mode()
    def answer(self, prompts):
        self.side.model.eval()
        batches = (prompts[start : start + self.size] for start in range(0, len(prompts), self.size))
        return [ids for batch in batches for ids in self.side.answer(batch).tolist()]


def serve(kind):
    """Read a line that starts a job or plays a round of it, and answer with one."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    for request in map(json.loads, sys.stdin):
        with redirect_stdout(sys.stderr):
            if "start" in request:
                loop, result = kind(request["start"]), None
            else:
                result = loop.play(request["play"])
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    serve(Loop)

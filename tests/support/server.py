"""A real server, started and called as its users do."""

import os
import re
import signal
import subprocess
from contextlib import contextmanager, suppress

import httpx2
import openai

from tests.support.command import BIN, ROOT, wait_until

API, ADMIN = "key-for-queries", "key-for-versions"
KEYS = {"EVOLVESIM_API_KEY": API, "EVOLVESIM_ADMIN_KEY": ADMIN}


class RunningServer:
    def __init__(self, output, arguments, variables, cwd=ROOT):
        self._output = output
        with output.open("w") as file:
            command = [BIN / "evolvesim", "serve", "--port", "0", *map(str, arguments)]
            self.process = subprocess.Popen(
                command, cwd=cwd, env=os.environ | variables, stdout=file, stderr=file
            )

    @property
    def output(self):
        return self._output.read_text()

    def wait_for(self, condition):
        def holds():
            assert self.process.poll() is None, self.output
            return condition()

        wait_until(holds, seconds=180)

    def connect(self):
        self.wait_for(lambda: "is live at" in self.output)
        self.url = re.search(r"is live at (\S+)/v1", self.output)[1]
        keys = KEYS | dict(re.findall(r"(EVOLVESIM_\w+)=(\S+)", self.output))
        self.client = openai.OpenAI(
            base_url=f"{self.url}/v1", api_key=keys["EVOLVESIM_API_KEY"], max_retries=0
        )
        self.user, self.admin = (
            httpx2.Client(base_url=self.url, headers={"Authorization": f"Bearer {key}"}, timeout=300)
            for key in keys.values()
        )

    def ask(self, question, context=None, **options):
        messages = [{"role": "system", "content": context}] * bool(context) + [
            {"role": "user", "content": question}
        ]
        return self.client.chat.completions.create(model="any", messages=messages, **options)

    def says(self, question, context=None):
        reply = self.ask(question, context)
        return reply.choices[0].message.content, int(reply.system_fingerprint)

    def feedback(self, reply, **body):
        return self.user.post("/v1/feedback", json={"id": reply.id, **body}).raise_for_status().json()

    def versions(self):
        return self.admin.get("/v1/versions").raise_for_status().json()

    def restore(self, number):
        return self.admin.post(f"/v1/versions/{number}/restore").raise_for_status().json()

    def wait_for_version(self, number):
        self.wait_for(lambda: self.versions()["live"] == number)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(120)


@contextmanager
def serving(output, *arguments, **variables):
    """Yield a server that is ready. It prints into the file `output`."""
    server = RunningServer(output, arguments, KEYS | variables)
    try:
        server.connect()
        yield server
    finally:
        with suppress(subprocess.TimeoutExpired):
            server.stop()
        server.kill()

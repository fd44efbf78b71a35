"""How clients reach a server: its address, and its two keys, of which only hashes leave this process."""

import hashlib
import hmac
import ipaddress
import os
import secrets
import socket
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from sim.core.errors import InputError

API_KEY, ADMIN_KEY = "EVOLVESIM_API_KEY", "EVOLVESIM_ADMIN_KEY"
KILLED_SECONDS = 15
"""How long the processes of a killed server may hold on to its address."""


@dataclass(frozen=True)
class Address:
    """A host and a port. Port 0 stands for any that is free."""

    host: str
    port: int

    def __str__(self) -> str:
        return f"http://{self.authority}"

    @property
    def authority(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    def bound(self, seconds: float = 0) -> socket.socket:
        """Return a socket that listens on it, after waiting up to `seconds` for it to come free."""
        deadline = time.monotonic() + seconds
        while True:
            try:
                family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
                return socket.create_server((self.host, self.port), family=family, backlog=2048)
            except (OSError, OverflowError, TypeError) as error:
                if time.monotonic() >= deadline:
                    cause = str(getattr(error, "strerror", error)).partition(" (while")[0].rstrip(".")
                    raise InputError(
                        f"Cannot listen on {self}: {cause}. Give another --host or --port."
                    ) from error
            time.sleep(0.2)


@dataclass(frozen=True)
class Keys:
    """The hash of each key, by the variable that sets it."""

    hashes: Mapping[str, bytes]

    @classmethod
    def from_environment(cls) -> tuple[Self, dict[str, str]]:
        """Return the keys, and those that had to be generated since their variable is empty."""
        given = {name: os.environ.get(name, "").strip() for name in (API_KEY, ADMIN_KEY)}
        for name, key in given.items():
            if not (key.isascii() and key.isprintable()):
                raise InputError(f"{name} must be printable ASCII, since clients send it in a header.")
        generated = {name: secrets.token_urlsafe(32) for name, key in given.items() if not key}
        if not generated and given[API_KEY] == given[ADMIN_KEY]:
            raise InputError(f"{API_KEY} and {ADMIN_KEY} are the same, so any client could restore versions.")
        return cls({name: _hash(key) for name, key in (given | generated).items()}), generated

    def name_of(self, key: str) -> str | None:
        """Return the variable that sets this key, or None if it is neither of them."""
        return next(
            (name for name, hashed in self.hashes.items() if hmac.compare_digest(hashed, _hash(key))), None
        )


@dataclass(frozen=True)
class Access:
    """The address that a user asked for, and the keys."""

    address: Address
    keys: Keys
    generated: Mapping[str, str] = field(repr=False)
    """The keys that the user has yet to be told."""
    is_resumed: bool = False

    def free_address(self) -> Address:
        """Return the address, with a port in place of 0, or raise unless it is free."""
        with self.address.bound(KILLED_SECONDS if self.is_resumed else 0) as listening:
            return replace(self.address, port=listening.getsockname()[1])


def _hash(key: str) -> bytes:
    return hashlib.sha256(key.encode()).digest()

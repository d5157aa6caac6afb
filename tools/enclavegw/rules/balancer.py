"""EnclaveLoadBalancer's services and backends, for enclaves/function/kinds/load_balancer.cc."""

import hashlib
from dataclasses import dataclass, field

from enclavegw import values
from enclavegw.rules import scopes
from enclavegw.rules.text import Compiled, Source, Words
from enclavegw.wire.address import Address
from enclavegw.wire.codec import U8, U16, U64, encode
from enclavegw.wire.rules import Backend, BalancerRules, Point, Service

MAX_LINES, MAX_WEIGHT, MAX_POINTS = 8192, 100, 2_000_000
POINTS_PER_WEIGHT = 256  # on the ring, which keeps each backend's share within about a fifth of its due
METHODS = ("hash", "round-robin", "roundrobin", "round_robin")

_port = values.whole_number(1, 65535)


@dataclass
class _Service:
    line: int
    address: int | None
    protocol: int = 0
    port: int = 0
    round_robin: bool = False
    reply_output: int = 0
    weights: dict[Backend, int] = field(default_factory=dict)  # 0 for a backend that is draining

    @property
    def key(self) -> tuple[Address, int, int]:
        return scopes.wire_address(self.address), self.protocol, self.port

    def backend(self, address: Address, port: int, output: int) -> Backend:
        """Its ID is a hash of the service and the backend, so a flow keeps its backend when the rules change."""
        both = encode((*self.key, address, port, output), tuple[Address, U8, U16, Address, U16, U8])
        return Backend(int.from_bytes(hashlib.sha256(both).digest()[:8]) | 1, address, port, output)

    def points(self) -> list[Point]:
        """For round robin, each backend's turns are spread evenly over a round."""
        points = []
        for index, (backend, weight) in enumerate(self.weights.items()):
            if self.round_robin:
                points += [((2 * turn + 1 << 31) // weight, index) for turn in range(weight)]
            else:
                places = hashlib.shake_128(encode(backend.id, U64)).digest(4 * POINTS_PER_WEIGHT * weight)
                points += [(int.from_bytes(places[at : at + 4]), index) for at in range(0, len(places), 4)]
        return list(map(Point._make, sorted(points)))

    def record(self) -> Service:
        return Service(*self.key, self.round_robin, self.reply_output, list(self.weights), self.points())


def _read_service(source: Source, line: int, words: Words) -> _Service:
    service = _Service(line, None if words.accept("any") else words.take("service", scopes.address))
    if protocol := words.accept("tcp", "udp"):
        service.protocol = scopes.PROTOCOLS[protocol]
        if words.accept("port") or words.peek().isdigit():
            service.port = words.take("port", _port)
    for word in words.options(*METHODS, "replies"):
        if word == "replies":
            words.accept("output")
            service.reply_output = words.take(word, source.output)
        else:
            service.round_robin = word != "hash"
    return service


def _read_backend(source: Source, service: _Service, words: Words) -> tuple[Backend, int]:
    """Returns the backend and its weight."""
    address = words.take("backend", scopes.address) if "." in words.peek() or ":" in words.peek() else None
    parsers = {"port": _port, "output": source.output, "weight": values.whole_number(1, MAX_WEIGHT)}
    given = {
        word: words.take(word, parsers[word]) if word in parsers else 1 for word in words.options(*parsers, "drain")
    }
    if address is None and ("output" not in given or "port" in given):
        raise ValueError("expected an address, or else an output and no port")
    if address is not None and (
        service.address is None or not service.port or (address >= scopes.IPV6) != (service.address >= scopes.IPV6)
    ):
        raise ValueError("a backend's address needs a service with a port, and an address of the same IP version")
    backend = service.backend(scopes.wire_address(address), given.get("port", 0), given.get("output", 0))
    if backend in service.weights:
        raise ValueError("the service has this backend already")
    return backend, 0 if "drain" in given else given.get("weight", 1)


def compile_rules(source: Source) -> Compiled:
    services: dict[object, _Service] = {}
    others: list[int | None] = []
    weights = 0

    def read(line: int, words: Words) -> None:
        nonlocal weights
        verb = words.choose("service", "backend", "others")
        if verb == "service":
            service = _read_service(source, line, words)
            if services.setdefault(service.key, service) is not service:
                raise ValueError(f"line {services[service.key].line} has this service too")
        elif verb == "backend":
            if not services:
                raise ValueError("expected a service before its backends")
            service = next(reversed(services.values()))
            backend, weight = _read_backend(source, service, words)
            if (weights := weights + weight) * POINTS_PER_WEIGHT > MAX_POINTS:
                raise ValueError(f"expected weights of at most {MAX_POINTS // POINTS_PER_WEIGHT} in all")
            service.weights[backend] = weight
        elif others:
            raise ValueError("others: it is given twice")
        else:
            others.append(
                words.take("output", source.output) if words.choose("output", "drop") == "output" else None
            )
            words.end()

    count = source.each(read, MAX_LINES)
    idle = [one.line for one in services.values() if not any(one.weights.values())]
    return Compiled(
        encode(BalancerRules(others[0] if others else 0, [one.record() for one in services.values()])),
        count,
        warnings=tuple(f"{source.path}:{line}: no backend takes this service's new flows" for line in idle),
    )
